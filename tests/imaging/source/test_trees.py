import subprocess

import pytest

from orchestrator.errors import InputError
from orchestrator.imaging.source import Overlay, check_archs
from tests.imaging.source.repo import Repo, engine


def unpack(source, folder):
    folder.mkdir()
    subprocess.run(["tar", "x"], cwd=folder, input=b"".join(source.context()), check=True)
    return Repo(folder)


def contents(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}


def test_a_checkout_is_taken_with_its_changes_and_left_alone(repo, source_of):
    repo.write({"vllm/staged.py": "staged", "vllm/both.py": "staged first"})
    repo.git("add", "--all")
    repo.write({"vllm/both.py": "edited", "vllm/né w.py": "untracked", "vllm/_C.so": "ignored", "vllm/engine.py": None})
    before = contents(repo.path)
    source = source_of(source=repo.url)
    overlay = source.overlay_since("HEAD")
    assert overlay.files == {"vllm/staged.py": b"staged", "vllm/both.py": b"edited", "vllm/né w.py": b"untracked"}
    assert overlay.deleted == ("vllm/engine.py",)
    assert source.lock["dirty"]
    assert contents(repo.path) == before


@pytest.mark.parametrize("option", ["--depth=1", "--filter=blob:none"])
def test_a_cut_down_clone_gives_a_context(repo, source_of, tmp_path, option):
    repo.commit(engine(LINE_1=0))
    repo.git("config", "uploadpack.allowFilter", "true")
    repo.git("clone", "--quiet", option, repo.path.as_uri(), tmp_path / "clone")
    source = source_of(source=str(tmp_path / "clone"))
    assert not source.lock["dirty"]
    assert unpack(source, tmp_path / "context").git("describe", "--tags") == "v0.0.0"


def test_a_source_must_be_the_top_of_a_checkout(repo, source_of, tmp_path):
    with pytest.raises(InputError, match="a folder inside the checkout"):
        source_of(source=str(repo.path / "vllm"))
    with pytest.raises(InputError, match="Set `source` to a git checkout"):
        source_of(source=str(tmp_path / "missing"))


def test_the_context_is_a_clean_checkout_that_stands_alone(repo, source_of, tmp_path):
    side = repo.pull(1, {"docs/side.md": ""})
    repo.commit({".gitattributes": "setup.py export-ignore\n"})
    repo.tag("v0.2.0")
    repo.git("merge", "--quiet", "--no-ff", "--message", "Merge", side)
    (repo.path / "link").symlink_to("setup.py")
    (repo.path / "setup.py").chmod(0o755)
    repo.commit({})
    source = source_of("main", patches=[repo.patch(tmp_path / "fix.patch", engine(LINE_1=0))])
    one, other = unpack(source, tmp_path / "one"), unpack(source, tmp_path / "other")
    (tmp_path / "home").rename(tmp_path / "gone")
    assert one.git("describe", "--tags", "--dirty").startswith("v0.2.0-")
    assert one.git("status", "--porcelain") == one.git("fsck", "--no-dangling") == ""
    assert one.git("rev-parse", "HEAD^{tree}") == source.tree
    assert one.git("rev-parse", "HEAD") == other.git("rev-parse", "HEAD")


def test_only_native_changes_need_a_build(repo, source_of):
    base = source_of("main")
    repo.commit(engine(LINE_1=0) | {"docs/a.py": "", "tests/a.cu": "", "README.md": "", "vllm/data.json": "{}"})
    python = source_of("main")
    assert python.native_key == base.native_key
    assert set(python.overlay_since(base.tree).files) == {"vllm/engine.py", "vllm/data.json"}
    assert set(python.whole_overlay().files) == {"vllm/engine.py", "vllm/data.json", "vllm/__init__.py"}
    assert not python.overlay_since(python.tree)
    assert python.knows(base.tree) and not python.knows("1" * 40)
    repo.commit({"csrc/kernel.cu": None, "requirements/common.txt": "x", "vllm/ops/jit.cu": ""})
    native = source_of("main")
    assert native.native_key != base.native_key
    with pytest.raises(InputError, match=r"csrc/kernel.cu, requirements/common.txt, vllm/ops/jit.cu"):
        native.overlay_since("v0.1.0")


def test_an_overlay_holds_only_plain_files_of_the_package(repo, source_of):
    for path in ("vllm/../x.py", "/vllm/x.py", "torch/x.py", "vllm"):
        with pytest.raises(InputError, match="only files under vllm/"):
            Overlay({path: b""})
    (repo.path / "vllm/link.py").symlink_to("engine.py")
    with pytest.raises(InputError, match=r"vllm/link.py: an overlay cannot hold a symbolic link"):
        source_of(source=repo.url).whole_overlay()


def test_a_tree_says_how_and_for_what_it_builds(repo, source_of):
    repo.commit({"docker/Dockerfile.cpu": ""})
    source = source_of("main")
    assert (source.dockerfile(), source.dockerfile(cpu=True)) == ("docker/Dockerfile", "docker/Dockerfile.cpu")
    assert source.read("missing") is None
    with pytest.raises(InputError, match=r"but not 10.3\. "):
        check_archs(source, ["9.0a", "12.1", "10.3"])
