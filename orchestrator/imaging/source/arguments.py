"""How to drive a checkout's own Dockerfile. Its arguments move between commits, so they are read from it."""

import difflib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from orchestrator.engines import DEFAULT
from orchestrator.engines.source import Dockerfile
from orchestrator.errors import InputError
from orchestrator.imaging.source.dockerfile import read_declarations
from orchestrator.imaging.source.tree import Source
from orchestrator.plan.archs import numbers

_GIB = 1 << 30
# Estimates, on the safe side: CUTLASS kernels take several GiB each, and a build that runs out loses hours.
_CUDA_JOB_BYTES, _CPU_JOB_BYTES, _RESERVED_BYTES = 6 * _GIB, 2 * _GIB, 2 * _GIB
# nvidia/cuda images are tagged only with full versions.
_CUDA_RELEASES = (
    *("11.8.0", "12.0.1", "12.1.1", "12.2.2", "12.3.2", "12.4.1", "12.5.1", "12.6.3", "12.8.1", "12.9.1"),
    *("13.0.2", "13.1.0", "13.2.1"),
)
_PROXY_ARGS = {"http_proxy", "https_proxy", "ftp_proxy", "no_proxy", "all_proxy"}
"""Docker declares these for every Dockerfile."""


@dataclass(frozen=True)
class DockerBuild:
    target: str | None
    args: dict[str, str]
    notes: list[str]


def build_arguments(
    dockerfile: str,
    *,
    platform: str,
    cuda: str | None,
    cuda_archs: Sequence[str],
    memory_bytes: int,
    cpus: int,
    commit: str,
    overrides: Mapping[str, str],
    facts: Dockerfile = DEFAULT.source.dockerfile,
) -> DockerBuild:
    """`dockerfile` is the file's text. No `cuda_archs` means a CPU build."""
    found = read_declarations(dockerfile)
    declared, notes = found.args, list[str]()
    _check_declared(declared, facts, cuda_archs, overrides)
    wanted = {**facts.args, facts.commit_arg: commit}
    wanted |= dict.fromkeys(facts.job_args, str(_jobs(len(cuda_archs), memory_bytes, cpus, notes)))
    # nvcc uses a thread per arch, and setup.py runs max_jobs / nvcc_threads compilers. The number of threads is on
    # nvcc's command line, so making it the same on every host also keeps the compile cache valid.
    wanted |= dict.fromkeys(facts.thread_args, "1")
    if cuda_archs:
        wanted |= dict.fromkeys(facts.arch_args, " ".join(cuda_archs))
        version = overrides.get("CUDA_VERSION") or _cuda_version(dockerfile, declared, cuda, notes)
        if version:
            wanted["CUDA_VERSION"] = version
        if "BUILD_BASE_IMAGE" in declared and "BUILD_BASE_IMAGE" not in overrides:
            wanted |= _base_image(declared, version, platform, notes)
    if facts.kernel_wheels:
        notes.append("The Dockerfile installs the released kernels that the source pins, and does not compile them")
    elif not declared.keys() & facts.job_args:
        notes.append(f"The Dockerfile has no {facts.job_args[0]} argument, so the build's use of memory is not bounded")
    for name, caution in facts.cautions.items():
        if overrides.get(name, "").lower() not in ("", "0", "false"):
            notes.append(f"{name} {caution}")
    args = {name: value for name, value in wanted.items() if name in declared} | dict(overrides)
    return DockerBuild(next((target for target in facts.targets if target in found.stages), None), args, notes)


def check_archs(source: Source, cuda_archs: Sequence[str]) -> None:
    """CMake drops an arch that it does not list, and that shows only after the build, when kernels are missing."""
    cmake = re.sub(r"#.*", "", source.text("CMakeLists.txt"))
    lists = re.findall(r"set\(\s*CUDA_SUPPORTED_ARCHS\s([^)]*)\)", cmake)
    supported = set(re.findall(r"\d+\.\d+", " ".join(lists)))
    missing = [arch for arch in cuda_archs if re.sub(r"[af]?(\+PTX)?$", "", arch) not in supported]
    if supported and missing:
        raise InputError(
            f"{source.name}: its CMakeLists.txt supports CUDA archs {', '.join(sorted(supported, key=float))}, but not "
            f"{', '.join(missing)}. Choose a newer ref, or add the PR or patch that brings this GPU."
        )


def _check_declared(
    declared: Mapping[str, str], facts: Dockerfile, cuda_archs: Sequence[str], overrides: Mapping[str, str]
) -> None:
    problems = []
    by_lower_case = {name.lower(): name for name in declared}
    for name in overrides:
        if name not in declared and name.lower() not in _PROXY_ARGS:
            close = difflib.get_close_matches(name.lower(), by_lower_case, 1)
            remedy = f"Did you mean {by_lower_case[close[0]]}?" if close else "Remove it."
            problems.append(f"image.build_args: the Dockerfile declares no {name}, so it would do nothing. {remedy}")
    if cuda_archs and facts.arch_args and not declared.keys() & facts.arch_args:
        problems.append(
            f"image: the Dockerfile has no {facts.arch_args[0]} argument, so it cannot be built for CUDA arch "
            f"{', '.join(cuda_archs)}. Choose a ref whose Dockerfile has one, or add it with a patch."
        )
    if problems:
        raise InputError(problems)


def _jobs(archs: int, memory_bytes: int, cpus: int, notes: list[str]) -> int:
    each = _CUDA_JOB_BYTES if archs else _CPU_JOB_BYTES
    jobs = max(1, min(cpus, (memory_bytes - _RESERVED_BYTES) // each))
    if memory_bytes < each:
        notes.append(f"The build host has {memory_bytes / _GIB:.1f} GiB of memory, which one compiler may exceed")
    return jobs


def _series(version: str) -> str:
    return ".".join(version.split(".")[:2])


def _cuda_version(dockerfile: str, declared: Mapping[str, str], cuda: str | None, notes: list[str]) -> str | None:
    """None leaves the default."""
    if cuda is None:
        return None
    if "CUDA_VERSION" not in declared:
        notes.append(f"The Dockerfile has no CUDA_VERSION argument, so it decides the version, not `cuda: {cuda}`")
        return None
    default = declared["CUDA_VERSION"]
    if _series(default) == _series(cuda):
        if cuda not in (default, _series(cuda)):
            notes.append(f"Using the Dockerfile's CUDA {default}. To insist on {cuda}, set CUDA_VERSION in build_args")
        return None
    cases = " ".join(re.findall(r'(?s)case "\$\{?CUDA_VERSION\}?" in(.*?)esac', dockerfile))
    listed = sorted(set(re.findall(r"\b\d\d\.\d+\.\d+(?=[|)])", cases)), key=numbers)
    known = (one for one in (*listed, *_CUDA_RELEASES) if _series(one) == cuda)
    full = cuda if cuda != _series(cuda) else next(known, None)
    if listed and full not in listed and "Unsupported CUDA" in cases:
        raise InputError(
            f"image.cuda: the Dockerfile builds only with CUDA {', '.join(listed)}, not {cuda}. "
            "Choose one of those, or another ref."
        )
    if full is None:
        raise InputError(
            f"image.cuda: no base image is known for CUDA {cuda}. Give the full version in a tag of nvidia/cuda, "
            f"such as {_CUDA_RELEASES[-1]}."
        )
    notes.append(f"Building with CUDA {full} instead of {default or 'a default'}. PyTorch must have wheels for it")
    return full


def _base_image(declared: Mapping[str, str], version: str | None, platform: str, notes: list[str]) -> dict[str, str]:
    default = image = declared["BUILD_BASE_IMAGE"]
    if version and _series(version) != _series(declared.get("CUDA_VERSION", "")) and "CUDA_VERSION" not in default:
        # A builder's commit suffix or digest belongs to the old version.
        image = re.sub(r"(-builder:cuda)\d.*", rf"\g<1>{_series(version)}", image)
        image = re.sub(r"(nvidia/cuda:)[\d.]+([^@]*).*", rf"\g<1>{version}\2", image)
        if image == default:
            raise InputError(
                f"image.cuda: the Dockerfile builds on {default}, whose match for CUDA {version} is not known. "
                "Set BUILD_BASE_IMAGE in `build_args`."
            )
    if version and numbers(version) >= (13,):  # CUDA 13 has no image for Ubuntu 20.04.
        image = image.replace("-ubuntu20.04", "-ubuntu22.04")
    if re.search(r"arm64|aarch64", platform):
        image = re.sub(r"pytorch/manylinux[\d_]*-builder([^@]*).*", r"pytorch/manylinuxaarch64-builder\1", image)
    if image == default:
        return {}
    # Docker expands variables in a default, but not in a value that is passed.
    values = {**declared, **({"CUDA_VERSION": version} if version else {})}
    image = re.sub(r"\$\{?(\w+)\}?", lambda found: values.get(found[1], ""), image)
    notes.append(f"Building on {image}, since the Dockerfile's default is for another platform or CUDA version")
    return {"BUILD_BASE_IMAGE": image}
