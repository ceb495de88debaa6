"""Everything that provides an engine, for one whose package is not at the top of its repository."""

import json
import os
import subprocess

import pytest

from orchestrator.engines import ENGINES
from orchestrator.errors import InputError
from orchestrator.imaging.changes import code_of
from orchestrator.imaging.compile import source_build
from orchestrator.imaging.fit import judge
from orchestrator.imaging.layers import base_name, packages_for, recipe_for
from orchestrator.imaging.portable import portable_image
from orchestrator.imaging.preview import preview
from orchestrator.imaging.prune import mark_used, prune
from orchestrator.imaging.pythons import provide_python
from orchestrator.imaging.software import check
from orchestrator.imaging.source.patch import parse_patch
from orchestrator.imaging.wheels import Wheel
from orchestrator.plan.images import plan_image, repo_of
from orchestrator.progress import Progress
from orchestrator.report.bug.setup import write_setup
from orchestrator.spec.topology import Topology
from tests.imaging import sglang
from tests.imaging.sglang import JIT, KERNEL, MODEL
from tests.imaging.test_fit import facts
from tests.support import planning

CHANGE = {MODEL: "new\n", JIT: "new\n", "test/test_model.py": "new\n", "README.md": "new\n"}
LAID = {"sglang/model.py": b"new\n", "sglang/kernels/jit/csrc/norm.cuh": b"new\n"}


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    monkeypatch.setenv("ORCHESTRATOR_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")


@pytest.fixture
def repo(tmp_path):
    return sglang.create(tmp_path / "checkout")


def topology(gpu="B200", runtime="docker", **image):
    keys = {"name": "t", "nodes": {"a": {}}, "runtime": runtime, "gpus": gpu and {"model": gpu}}
    return Topology.model_validate(keys).model_copy(update={"image": sglang.image(**image)})


def lines(recipe):
    return [item.line for step in recipe.steps for item in step.requirements]


@pytest.mark.parametrize(
    ("image", "tag", "cuda"),
    [
        ({"version": "1.0.1"}, "v1.0.1", "13.4"),
        ({"version": "0.5.10"}, "v0.5.10", "12.9"),
        ({"version": "0.5.10", "cuda": "13.0"}, "v0.5.10-cu130", "13.0"),
        ({"version": "0.5.19-runtime", "cuda": "12.9"}, "v0.5.19-cu129-runtime", "12.9"),
        ({"version": "0.5.1-cu128"}, "v0.5.1-cu128", "12.8"),
    ],
)
def test_a_release_is_its_makers_image(image, tag, cuda):
    one = topology(**image)
    assert (base_name(one, one.image), plan_image(one).cuda) == (f"lmsysorg/sglang:{tag}", cuda)


def test_only_an_image_that_other_engines_may_share_gets_ray():
    own, shared = topology(version="1.0.1"), topology(**{"from": "mine"})
    assert lines(packages_for(own, own.image, None).recipe) == ["py-spy==0.4.4"]
    assert len(lines(packages_for(shared, shared.image, None).recipe)) == 2


def test_an_environment_has_the_release_or_its_wheel(tmp_path):
    one = topology(runtime="process", version="1.0.1")
    recipe = recipe_for(one, one.image)
    assert (recipe.title, lines(recipe)[0], recipe.steps[0].package) == ("SGLang 1.0.1", "sglang==1.0.1", "sglang")
    assert recipe_for(one, sglang.image(wheel=str(Wheel("sglang", "1.1").write(tmp_path)))).title == "SGLang 1.1"
    with pytest.raises(InputError, match="not named like a wheel of SGLang"):
        recipe_for(one, sglang.image(wheel=str(Wheel("vllm", "1.1").write(tmp_path))))


@pytest.mark.parametrize("step", [check, preview])
@pytest.mark.parametrize("runtime", ["process", "docker"])
def test_a_release_without_gpus_is_refused_with_the_ways_out(step, runtime):
    with pytest.raises(InputError, match=r"SGLang need a GPU.*image.python.*lmsysorg/sglang:v1.0.1-xeon"):
        step(topology(None, runtime, version="1.0.1"), Progress())


def test_a_cuda_that_is_too_old_names_the_engine(tmp_path):
    text = "engine: sglang\nimage: {version: 0.5.1-cu126}\n"
    base = "version: 1\ntopology: gb10x2-tp-roce\nmodel: a/b\n"
    assert "SGLang 0.5.1-cu126 is built with CUDA 12.6" in planning.problems(tmp_path, text, base)[0]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("a/python/sglang/srt/x.py", "b/python/sglang/srt/x.py"),
        ("a/sglang/srt/x.py", "b/sglang/srt/x.py"),
        ("sglang.orig/srt/x.py", "sglang/srt/x.py"),
        ("sglang.orig/python/sglang/srt/x.py", "sglang/python/sglang/srt/x.py"),
        ("/sgl-workspace/sglang/python/sglang/srt/x.py", "/tmp/x.py.new"),
        ("/tmp/x.py.orig", "/opt/lib/python3.12/site-packages/sglang/srt/x.py"),
    ],
)
def test_a_patch_may_name_a_file_as_it_is_installed(old, new):
    patch = f"--- {old}\n+++ {new}\n@@ -1 +1 @@\n-a\n+b\n".encode()
    assert parse_patch("p", patch, ENGINES["sglang"].source.folders).paths == {"python/sglang/srt/x.py"}


@pytest.mark.slow
@pytest.mark.parametrize("way", ["patches", "prs", "ref", "source"])
def test_a_change_is_laid_over_an_environment_and_by_a_bundles_script(here, repo, tmp_path, way):
    site = sglang.install(repo, tmp_path / "venv")
    head = repo.pull(7, CHANGE)
    keys = {
        "patches": {"patches": repo.patch(tmp_path / "fix.patch", CHANGE)},
        "prs": {"prs": 7, "repo": repo.url},
        "ref": {"ref": head, "repo": repo.url, "built_from": "v0.1.0"},
        "source": {"source": repo.url, "built_from": "v0.1.0"},
    }[way]
    repo.write(CHANGE)
    one = topology(None, "process", python=str(tmp_path / "venv"), **keys)
    code = check(one, Progress())
    python = provide_python(one, here, code.edits, Progress(), may_build=True)

    # SGLang finds the sources that it compiles as it runs by the real path of a module.
    show = f"import sglang; print(*((sglang.FOLDER.parent / name).read_text() for name in {list(LAID)}))"
    shown = subprocess.check_output([python.path, "-B", "-c", show], env={"PYTHONPATH": python.overlay})
    assert shown.split() == [b"new", b"new"]
    assert (site / "sglang/model.py").read_text() == sglang.HEALTHY

    portable = portable_image(one.image, code, python.lock["packages"])
    assert portable.data["version"] == "1.0.1"
    for name, text in portable.patches.items():
        planning.write(tmp_path / "bundle", text, name)
    planning.write(tmp_path / "bundle", json.dumps(code.lock), "lock.json")
    text = f"engine: sglang\nimage: {json.dumps(portable.data)}\n"
    (cell,) = planning.cells(tmp_path / "bundle", text, "version: 1\ntopology: local\nmodel: a/b\n")
    assert "SGLang 1.0.1 for the CPU" in write_setup(tmp_path / "bundle", cell)
    env = os.environ | {"PATH": f"{tmp_path}/venv/bin:{os.environ['PATH']}"}
    subprocess.run(["sh", tmp_path / "bundle/setup/install.sh"], env=env, check=True)
    assert {name: (site / name).read_bytes() for name in LAID} == LAID


@pytest.mark.parametrize("path", [KERNEL, "python/sglang/kernels/aot/python/sgl_kernel/gemm.py"])
def test_a_change_to_the_released_kernels_is_never_dropped(repo, tmp_path, path):
    patch = repo.patch(tmp_path / "fix.patch", {path: "new\n"})
    with pytest.raises(InputError, match="only Python and data files under python/sglang/"):
        check(topology(version="1.0.1", patches=patch), Progress())
    with pytest.raises(InputError, match=r"would not be tested.*wheel of sglang-kernel"):
        check(topology(source=repo.url, patches=patch), Progress())


@pytest.mark.slow
def test_a_source_is_built_by_its_own_dockerfile_and_once_for_python_changes(repo, tmp_path):
    def build(gpu="B200", **keys):
        one = topology(gpu, repo=repo.url, **keys)
        source = check(one, Progress()).source
        return source_build(source, one.image, plan_image(one), "linux/amd64", 100 << 30, 4).build

    first = build(ref="v0.1.0")
    args = {"BRANCH_TYPE": "local", "BUILD_AND_DOWNLOAD_PARALLEL": "4"}
    assert first.args == args | {"SGLANG_BUILD_COMMIT": repo.git("rev-parse", "HEAD")}
    assert (first.target, first.tag.partition(":")[0]) == ("framework_final", "orchestrator/sglang")
    assert build("H100", ref=repo.commit(CHANGE)).tag == first.tag
    assert build(ref=repo.commit({"python/pyproject.toml": "new"})).tag != first.tag
    assert build(ref="main", cuda="13.0").args["CUDA_VERSION"] == "13.0.1"
    with pytest.raises(InputError, match=r"only with CUDA 12.8.1, 12.9.1, 13.0.1, not 13.1"):
        build(ref="main", cuda="13.1")
    kernels = {"patches": repo.patch(tmp_path / "fix.patch", {KERNEL: "new\n"})}
    assert (
        build(ref="main", pip=str(Wheel("sglang-kernel", "1").write(tmp_path)), **kernels).args
        == build(ref="main").args
    )
    with pytest.raises(InputError, match=r"xeon.Dockerfile clones SGLang"):
        build(None, ref=repo.commit({"docker/xeon.Dockerfile": "FROM ubuntu\nRUN git clone ${SGLANG_REPO}\n"}))


def test_a_source_that_was_not_read_is_printed_with_the_usual_arguments():
    one = topology("GB10", ref="main")
    compiled, packages = preview(one, Progress())
    assert compiled["command"][-4:] == ["--target=framework_final", "--build-arg", "BRANCH_TYPE=local", "-"]
    assert packages["dockerfile"].startswith("FROM orchestrator/sglang:<key>\n")
    assert repo_of(one.image) == "https://github.com/sgl-project/sglang.git"


def test_one_image_is_resolved_for_each_engine(repo, tmp_path):
    image = sglang.image(version="1.0.1", patches=repo.patch(tmp_path / "fix.patch", CHANGE))
    assert code_of(image, print).edits.changes.paths == tuple(sorted(LAID))
    with pytest.raises(InputError, match="under vllm/"):
        code_of(image.serving(None), print)


def test_its_compiled_images_are_pruned(here):
    mark_used(here, ["orchestrator/sglang:abc", "lmsysorg/sglang:v1.0.1"], ())
    assert [one.name for one in prune(here, 0, remove=False)] == ["orchestrator/sglang:abc"]


@pytest.mark.parametrize(("code", "verdict"), [("sm_120a sm_121a", "fits"), ("sm_120a", "does_not_fit")])
def test_its_fit_is_that_of_its_kernels_package(code, verdict):
    report = facts({"sgl_kernel/sm100/common_ops.abi3.so": code, "sgl_kernel/flashmla_ops.abi3.so": "sm_90a"})
    del report["inventory"]["libraries"]["vllm/_C.abi3.so"]
    report["engine"]["packages"] = {"sgl_kernel": "/site/sgl_kernel"}
    assert judge(report, plan_image(topology("GB10", version="1.0.1"))).verdict == verdict
