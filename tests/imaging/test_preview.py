"""What an `image` is built from, as far as that is known without a host or a network."""

import pytest

from orchestrator.engines import load_playbook
from orchestrator.errors import InputError
from orchestrator.imaging.layers import base_name
from orchestrator.imaging.preview import preview
from orchestrator.imaging.software import check
from orchestrator.plan.commands import plan_cells
from orchestrator.plan.describe import describe
from orchestrator.progress import Progress
from orchestrator.spec.topology import Topology


def incident(name, *sets):
    return plan_cells(load_playbook(name, None, (), sets))


def topology(image, runtime="docker", gpu="B200"):
    keys = {"name": "t", "nodes": {"a": {}}, "gpus": {"model": gpu}, "runtime": runtime, "image": image}
    return Topology.model_validate(keys)


@pytest.mark.parametrize(
    ("image", "gpu", "cuda"),
    [
        (incident("cutlass-mla-assert")[0].topology.image, "B200", []),
        ({"ref": "v0.36.0"}, "B200", []),
        ({"ref": "v0.19.0"}, "Thor", ["CUDA_VERSION=13.0.2"]),
        ({"ref": "main", "cuda": "12.9"}, "B200", ["CUDA_VERSION=12.9.1"]),
    ],
)
def test_a_source_that_was_not_read_gets_no_cuda_of_ours(image, gpu, cuda):
    command = preview(topology(image, gpu=gpu), Progress())[0]["command"]
    assert [word for word in command if word.startswith("CUDA_VERSION")] == cuda


@pytest.mark.parametrize("step", [check, preview])
def test_an_incident_whose_stack_is_not_public_plans_but_asks_for_an_image(step):
    cells = incident("gb10-cudagraph-hang")
    assert [image["name"] for image in describe(cells)["images"]] == ["<image.from>"]
    with pytest.raises(InputError, match=r"not public.* `--set image.from=NAME`"):
        step(cells[0].topology, Progress())
    named = incident("gb10-cudagraph-hang", "image.from=mine:1")[0]
    assert preview(named.topology, Progress())[0]["dockerfile"].startswith("FROM mine:1\n")
    assert named.values == incident("gb10-cudagraph-hang", "image=mine:1")[0].values


@pytest.mark.parametrize(
    ("version", "cuda", "tag"),
    [
        ("0.20.0", None, "v0.20.0"),
        ("0.20.0", "13.0.2", "v0.20.0"),
        ("0.20.0", "12.9", "v0.20.0-cu129"),
        ("0.20.0-cu129", "12.9", "v0.20.0-cu129"),
        ("0.20.0-ubuntu2404", "12.9", "v0.20.0-cu129-ubuntu2404"),
        ("0.19.0", "13.0", "v0.19.0-cu130"),
        ("0.36.0", "13.2", "v0.36.0"),
    ],
)
def test_cuda_chooses_among_a_releases_images(version, cuda, tag):
    one = topology({"version": version, "cuda": cuda})
    assert base_name(one, one.image) == f"vllm/vllm-openai:{tag}"


def test_an_environment_cannot_get_another_cuda_from_the_index():
    with pytest.raises(InputError, match=r"only for CUDA 13.0. Name the release's wheel for CUDA 12.9 in `wheel`"):
        check(topology({"version": "0.20.0", "cuda": "12.9"}, "process"), Progress())
