import functools
import re

import pytest

from orchestrator.errors import InputError
from orchestrator.imaging.source import check_archs
from orchestrator.imaging.source.dockerfile import read_declarations
from orchestrator.plan.gpus import release_cuda
from tests.imaging.source.sdists import sdist_files
from tests.imaging.source.test_arguments import build
from tests.imaging.source.test_compile import compile_of

pytestmark = pytest.mark.slow

ALWAYS = {"max_jobs": "16", "nvcc_threads": "1", "RUN_WHEEL_CHECK": "false", "VLLM_USE_PRECOMPILED": ""}


@functools.cache
def files(version):
    return sdist_files(version, ["docker/Dockerfile", "docker/Dockerfile.cpu", "CMakeLists.txt"])


def dockerfile(version, suffix=""):
    return files(version)[f"docker/Dockerfile{suffix}"].decode()


def test_0_11_for_b200():
    found = build(dockerfile("0.11.0"), cuda="12.8", cuda_archs=["10.0"])
    assert (found.target, found.args) == ("vllm-openai", ALWAYS | {"torch_cuda_arch_list": "10.0"})


def test_0_11_derives_its_base_image_from_the_cuda_version():
    found = build(dockerfile("0.11.0"), cuda="12.9", platform="linux/arm64", cuda_archs=["9.0"])
    assert found.args == ALWAYS | {"torch_cuda_arch_list": "9.0", "CUDA_VERSION": "12.9.1"}


def test_0_33_for_gb10():
    found = build(dockerfile("0.33.0"), cuda="13.0", platform="linux/arm64")
    assert re.fullmatch(r"pytorch/manylinuxaarch64-builder:cuda13\.0-\w{40}", found.args.pop("BUILD_BASE_IMAGE"))
    assert found.args == ALWAYS | {"torch_cuda_arch_list": "12.0", "VLLM_BUILD_COMMIT": "4d51588"}
    assert found.target == "vllm-openai"


def test_0_11_gets_a_builder_that_cuda_13_has():
    assert build(dockerfile("0.11.0"), cuda="13.0").args["BUILD_BASE_IMAGE"] == "nvidia/cuda:13.0.2-devel-ubuntu22.04"


@pytest.mark.parametrize(("version", "cuda"), [("0.11.0", "12.8.1"), ("0.33.0", "13.0.3")])
def test_a_release_keeps_its_cuda_and_gets_a_date_in_every_stage(repo, source_of, version, cuda):
    source = source_of(repo.commit(files(version)))
    planned = compile_of(source)
    assert read_declarations(planned.dockerfile).args["CUDA_VERSION"] == cuda
    assert cuda.startswith(release_cuda(version))
    assert planned.build.args.keys() & {"CUDA_VERSION", "BUILD_BASE_IMAGE", "UV_EXCLUDE_NEWER"} == {"UV_EXCLUDE_NEWER"}
    assert planned.dockerfile.count("\nARG UV_EXCLUDE_NEWER\n") == dockerfile(version).count("\nFROM ")


def test_0_33_with_an_older_cuda():
    args = build(dockerfile("0.33.0"), cuda="12.9").args
    assert (args["CUDA_VERSION"], args["BUILD_BASE_IMAGE"]) == ("12.9.1", "pytorch/manylinux2_28-builder:cuda12.9")


@pytest.mark.parametrize(("version", "args"), [("0.11.0", {}), ("0.33.0", {"max_jobs": "16"})])
def test_the_cpu_dockerfiles(version, args):
    found = build(dockerfile(version, ".cpu"), cuda_archs=[])
    assert (found.target, found.args) == ("vllm-openai", args)


@pytest.mark.parametrize("version", ["0.11.0", "0.33.0"])
@pytest.mark.parametrize("suffix", ["", ".cpu"])
def test_the_compile_cache_is_a_buildkit_cache_mount(version, suffix):
    assert "--mount=type=cache,target=/root/.cache/ccache" in dockerfile(version, suffix)


def test_only_the_newer_version_supports_gb10(repo, source_of):
    old, new = (repo.commit(files(version)) for version in ("0.11.0", "0.33.0"))
    check_archs(source_of(new), ["12.1"])
    with pytest.raises(InputError, match=r"but not 12\.1\. "):
        check_archs(source_of(old), ["10.0", "12.1"])
