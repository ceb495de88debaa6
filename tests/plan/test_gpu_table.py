import pytest

from orchestrator.errors import InputError
from orchestrator.plan.archs import runs_on, targets_of
from orchestrator.plan.gpus import Gpu, find_gpu, nvcc_range, table
from orchestrator.plan.images import ImagePlan, check_topology
from orchestrator.spec.topology import load_topology
from tests.support.gpus.planned import planned
from tests.support.planning import plan, problems, write

PLAYBOOK = "version: 1\ntopology: t.yaml\nmodel: a/b\n"


def topology(folder, gpus, rest=""):
    return write(folder, f"version: 1\nnodes: {{a: a}}\ngpus: {{{gpus}}}\n{rest}", "t.yaml")


@pytest.mark.parametrize(
    ("target", "runs", "fails"),
    [
        ("sm_80", "8.0 8.9", "7.5 9.0"),
        ("sm_89", "8.9", "8.6 9.0"),
        ("sm_100", "10.0 10.3", "9.0 11.0 12.1"),
        ("sm_120", "12.0 12.1", "10.0"),
        ("compute_90", "9.0 10.0 12.1", "8.9"),
        ("sm_100a", "10.0", "10.3"),
        ("compute_90a", "9.0", "10.0"),
        ("compute_100f", "10.0 10.3", "9.0 11.0 12.0"),
        ("sm_121f", "12.1", "12.0"),
    ],
)
def test_runs_on(target, runs, fails):
    assert [one for one in f"{runs} {fails}".split() if runs_on(target, one)] == runs.split()


def test_an_arch_is_no_target():
    with pytest.raises(ValueError, match="sm_90a"):
        runs_on("9.0", "9.0")


@pytest.mark.parametrize("gpu", table().values(), ids=table())
def test_each_row_agrees_with_the_rules(gpu):
    assert find_gpu(gpu.name) == gpu
    assert all(runs_on(target, gpu.capability) for target in targets_of(gpu.archs))
    assert nvcc_range(gpu.capability) == (gpu.min_cuda, None)


@pytest.mark.parametrize(
    ("written", "name"),
    [
        ("gb10", "GB10"),
        ("DGX Spark", "GB10"),
        ("NVIDIA H100 80GB HBM3", "H100"),
        ("NVIDIA A100-SXM4-80GB", "A100"),
        ("NVIDIA GH200 480GB", "GH200"),
        ("rtx-pro-6000", "RTX PRO 6000"),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", "RTX PRO 6000"),
        ("rtx5090", "RTX 5090"),
        ("Jetson AGX Thor", "Thor"),
        ("NVIDIA RTX A1000", None),
        ("NVIDIA L40", None),
        ("H20", None),
        ("H100 or B200", None),
        ("", None),
    ],
)
def test_names(written, name):
    assert find_gpu(written) == table().get(name)


def test_declaring_and_overriding():
    assert planned({"model": "L4", "capability": "8.9"}).gpu == Gpu("L4", "8.9", "linux/amd64", "11.8", None, ("8.9",))
    changed = planned({"model": "h100", "platform": "aarch64", "min-driver": "535", "archs": "8.0+PTX;9.0a"})
    assert changed.gpu == Gpu("H100", "9.0", "linux/arm64", "11.8", 535, ("8.0+PTX", "9.0a"))
    assert planned({"model": "GB10", "capability": "12.0"}).cuda_archs == ("12.0",)
    assert planned(None) == ImagePlan(None, None, None, None, ())


@pytest.mark.parametrize(
    ("gpu", "image", "cuda"),
    [
        ("B200", None, "13.0"),
        ("B200", {"version": "0.11.0"}, "12.8"),
        ("B200", {"version": "0.11"}, "12.8"),
        ("B200", {"version": "v0.33.0"}, "13.0"),
        ("B200", {"version": "0.33.0-cu129"}, "12.9"),
        ("B200", {"version": "nightly"}, "13.0"),
        ("B200", {"ref": "v0.11.0"}, "12.8"),
        ("GB10", {"ref": "v0.11.0"}, "12.9"),
        ("B200", {"version": "0.34.0"}, "13.0"),
        ("B200", {"ref": "v0.35.0"}, "13.2"),
        ("B200", {"ref": "main"}, None),
        ("B200", {"ref": "main", "build_args": {"CUDA_VERSION": "12.9.1"}}, "12.9.1"),
        ("GB10", {"ref": "4d51588", "cuda": "12.9.1"}, "12.9.1"),
    ],
)
def test_cuda(gpu, image, cuda):
    assert planned(gpu, image).cuda == cuda


@pytest.mark.parametrize(
    ("gpus", "text", "place", "words"),
    [
        ("model: GB1O", "", "t.yaml:3", "Did you mean `GB10`?"),
        ("model: GB10", "image:\n  ref: main\n  cuda: 12.8", "p.yaml:6", "GB10 needs 12.9"),
        ("model: GB10", "image: {ref: main}\nmatrix:\n  image.cuda: [13.0, 12.8]", "p.yaml:6", "GB10 needs 12.9"),
        ("model: GB10", "image: {version: 0.11.0}", "p.yaml:4", "0.11.0 is built with CUDA 12.8"),
        ("model: V100, capability: 7.0", "image: {ref: v0.33.0}", "p.yaml:4", "no longer builds arch 7.0"),
        ("model: GB10, archs: 10.0", "", "t.yaml:3", "does not run on GB10"),
        ("model: GB10, archs: 12.0", "image: {ref: main, cuda: 12.9}", "t.yaml:3", "specialised kernels"),
        ("model: B200, archs: 10.0f", "image: {ref: main, cuda: 12.8}", "p.yaml:4", "10.0f needs 12.9"),
    ],
)
def test_refusals(tmp_path, gpus, text, place, words):
    topology(tmp_path, gpus)
    [problem] = problems(tmp_path, text, PLAYBOOK)
    assert problem.startswith(f"{place}: ") and words in problem


@pytest.mark.parametrize(
    ("gpus", "rest", "expected"),
    [
        ("model: GB10", "image: {ref: main, cuda: 12.8}", "t.yaml:4: .*needs 12.9"),
        ("model: X, capability: 90", "", "t.yaml:3: .*MAJOR.MINOR"),
        ("model: H100, archs: [9.0f]", "", "t.yaml:3: .*not a CUDA arch"),
        ("model: H100, platform: ppc64le", "", "t.yaml:3: .*linux/arm64"),
    ],
)
def test_a_topology_alone_is_checked(tmp_path, gpus, rest, expected):
    with pytest.raises(InputError, match=expected):
        check_topology(load_topology(topology(tmp_path, gpus, rest)))


def test_a_given_image_is_not_held_to_the_default_cuda(tmp_path):
    topology(tmp_path, "model: V100, capability: 7.0")
    assert plan(tmp_path, "image: my/volta", PLAYBOOK)["images"][0]["cuda_archs"] == ["7.0"]


def test_plan_lists_each_image_once(tmp_path):
    topology(tmp_path, "model: dgx-spark")
    entry = {"name": "default", "gpu": "GB10", "platform": "linux/arm64", "cuda": "13.0", "cuda_archs": ["12.1"]}
    assert plan(tmp_path, "", PLAYBOOK)["images"] == [entry]
    matrix = "image: {ref: main}\nmatrix: {image.cuda: [12.9, 13.0], serve.max-num-seqs: [1, 2]}"
    assert [image["cuda"] for image in plan(tmp_path, matrix, PLAYBOOK)["images"]] == ["12.9", "13.0"]


@pytest.mark.parametrize(("node", "platform"), [("{}", "linux/arm64"), ("far", None)])
def test_a_cpu_images_platform_is_known_only_here(tmp_path, monkeypatch, node, platform):
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    write(tmp_path, f"version: 1\nnodes: {{a: {node}}}", "t.yaml")
    assert plan(tmp_path, "image: {version: 0.32.0}", PLAYBOOK)["images"][0]["platform"] == platform
