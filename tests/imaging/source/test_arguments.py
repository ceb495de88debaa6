import pytest

from orchestrator.errors import InputError
from orchestrator.imaging.source import build_arguments
from orchestrator.imaging.source.dockerfile import read_declarations
from tests.imaging.source.repo import DOCKERFILE

GIB = 1 << 30
BUILDER = DOCKERFILE.replace("python:3.12-slim", "pytorch/manylinux2_28-builder:cuda13.0-abc")


def build(dockerfile=DOCKERFILE, **changes):
    host = {"platform": "linux/amd64", "memory_bytes": 120 * GIB, "cpus": 16}
    wanted = {"cuda": None, "cuda_archs": ["12.0"], "commit": "4d51588", "overrides": {}}
    return build_arguments(dockerfile, **(host | wanted | changes))


def test_only_declared_arguments_are_passed():
    found = build(cuda="13.0")
    assert found.target == "vllm-openai"
    assert found.args == {
        "torch_cuda_arch_list": "12.0",
        "max_jobs": "16",
        "nvcc_threads": "1",
        "RUN_WHEEL_CHECK": "false",
    }
    bare = build("FROM scratch\n", cuda_archs=[])
    assert (bare.target, bare.args) == (None, {})


@pytest.mark.parametrize(("gib", "jobs"), [(1, "1"), (32, "5"), (2000, "16")])
def test_jobs_are_bounded_by_memory_and_cpus(gib, jobs):
    assert build(memory_bytes=gib * GIB).args["max_jobs"] == jobs


@pytest.mark.parametrize(
    ("changes", "version", "image"),
    [
        ({}, None, None),
        ({"platform": "linux/arm64"}, None, "pytorch/manylinuxaarch64-builder:cuda13.0-abc"),
        ({"cuda": "12.9"}, "12.9.1", "pytorch/manylinux2_28-builder:cuda12.9"),
        ({"overrides": {"CUDA_VERSION": "12.8.0"}}, "12.8.0", "pytorch/manylinux2_28-builder:cuda12.8"),
        ({"cuda": "12.9", "overrides": {"BUILD_BASE_IMAGE": "mine"}}, "12.9.1", "mine"),
    ],
)
def test_the_base_image_follows_cuda_and_the_platform(changes, version, image):
    args = build(BUILDER, **changes).args
    assert (args.get("CUDA_VERSION"), args.get("BUILD_BASE_IMAGE")) == (version, image)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"overrides": {"MAX_JOBS": "4"}}, "declares no MAX_JOBS.* Did you mean max_jobs"),
        ({"dockerfile": "FROM scratch\n# ARG torch_cuda_arch_list\n"}, "has no torch_cuda_arch_list"),
        ({"cuda": "12.7"}, "no base image is known for CUDA 12.7"),
        ({"cuda": "12.9"}, "Set BUILD_BASE_IMAGE"),
    ],
)
def test_a_build_that_cannot_do_what_was_asked_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        build(**changes)


def test_declarations_span_lines_and_skip_scripts():
    found = read_declarations("arg A='x y' \\\n# note\n  B\nFROM z as One\nRUN <<'EOF'\nARG C\nEOF\nARG A\n")
    assert (found.args, found.stages) == ({"A": "x y", "B": ""}, ("one",))
