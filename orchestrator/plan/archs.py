"""Which compiled CUDA code runs on which GPU.

A target is nvcc's name for code: `sm_90a` is a cubin, `compute_80` is PTX. An arch is an entry of
torch_cuda_arch_list: `9.0a`, `8.0+PTX`.
"""

import re
from collections.abc import Iterable


def numbers(version: str) -> tuple[int, ...]:
    """The leading numbers of a version, for comparing: `v12.9.1rc2` gives (12, 9, 1)."""
    found = re.match(r"v?([0-9]+(?:\.[0-9]+)*)", version)
    return tuple(map(int, found[1].split("."))) if found else ()


def release_of(version: str) -> tuple[int, ...]:
    """Return a vLLM version's numbers, or none for a build without tags, which calls itself 0.1.dev or 0.0."""
    return found if (found := numbers(version)[:3]) >= (0, 2) else ()


def runs_on(target: str, capability: str) -> bool:
    """Whether a GPU of this compute capability can run code built for the target."""
    if not (found := re.fullmatch(r"(sm|compute)_([0-9]+)([0-9])([af]?)", target)):
        raise ValueError(f"`{target}` is not a CUDA target. Write it like sm_90a or compute_80")
    kind, built, suffix, gpu = found[1], (int(found[2]), int(found[3])), found[4], numbers(capability)
    if suffix == "a":
        return gpu == built
    if suffix == "f" or kind == "sm":
        return gpu[0] == built[0] and gpu >= built
    return gpu >= built


def capability_of(arch: str) -> str:
    return arch.removesuffix("+PTX").rstrip("af")


def targets_of(archs: Iterable[str]) -> list[str]:
    """What nvcc makes of an arch list."""
    targets = []
    for arch in archs:
        name = arch.removesuffix("+PTX").replace(".", "")
        targets += [f"sm_{name}", f"compute_{name}"] if arch.endswith("+PTX") else [f"sm_{name}"]
    return list(dict.fromkeys(targets))


def gencode(target: str) -> str:
    """The nvcc flag that builds this target and no other."""
    return f"-gencode=arch=compute_{target.partition('_')[2]},code={target}"
