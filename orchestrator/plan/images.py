"""The platform, CUDA and archs that a topology's image needs, and the pairs that cannot work."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from orchestrator.engines import DEFAULT, ENGINES
from orchestrator.engines.source import Source
from orchestrator.errors import InputError
from orchestrator.plan.archs import capability_of, numbers, runs_on, targets_of
from orchestrator.plan.cells import Cell
from orchestrator.plan.gpus import Gpu, UnknownGpuError, nvcc_range, release_cuda, resolve_gpu
from orchestrator.spec.image import Image
from orchestrator.spec.playbook import Playbook
from orchestrator.spec.topology import Topology, TopologyFile

DEFAULT_CUDA = "13.0"
Place = Callable[[str, str], str]


@dataclass(frozen=True)
class ImagePlan:
    image: Image | None
    gpu: Gpu | None
    platform: str | None
    """None without GPUs, where the host decides."""
    cuda: str | None
    """None without GPUs, and for a compile whose own Dockerfile decides."""
    cuda_archs: tuple[str, ...]

    @property
    def cuda_is_assumed(self) -> bool:
        """Whether no file states the engine's CUDA, so that only its source or a node can tell."""
        image = self.image
        if image is None or self.cuda is None or image.awaited:
            return True
        return image.prebuilt and not image.cuda and not release_cuda(image.version or "")

    @property
    def least_cuda(self) -> str | None:
        """The oldest CUDA that compiles vLLM for the GPU, if that is known."""
        return _least_cuda(self.gpu) if self.gpu else None


def source_of(image: Image | None) -> Source:
    """Return the facts of the engine whose versions and code the image names."""
    return (ENGINES[image.engine] if image and image.engine else DEFAULT).source


def plan_image(topology: Topology) -> ImagePlan:
    if topology.gpus is None:
        return ImagePlan(topology.image, None, None, None, ())
    try:
        gpu = resolve_gpu(topology.gpus)
    except UnknownGpuError as error:
        raise InputError(f"{topology.name}: {error}") from None
    return ImagePlan(topology.image, gpu, gpu.platform, _cuda(topology.image, gpu), gpu.archs)


def stated_cuda(image: Image) -> str | None:
    """Return the CUDA that the user asked for."""
    argument = "" if image.prebuilt else image.build_args.get("CUDA_VERSION", "")
    return argument if numbers(argument) else image.cuda


def _cuda(image: Image | None, gpu: Gpu) -> str | None:
    if image is None:
        return DEFAULT_CUDA
    if stated := stated_cuda(image) or release_cuda(image.version or ""):
        return stated
    if image.prebuilt or not (image.ref or image.source):
        return DEFAULT_CUDA
    if re.fullmatch(r"v[0-9]+\.[0-9]+\.[\w.]+", image.ref or ""):
        return max(str(release_cuda(str(image.ref))), _least_cuda(gpu) or "", key=numbers)
    return None


def _least_cuda(gpu: Gpu) -> str | None:
    needs = [gpu.min_cuda, *map(_first_cuda, gpu.archs), "13.0" if _needs_family_targets(gpu) else None]
    return max(filter(None, needs), key=numbers, default=None)


def _first_cuda(arch: str) -> str | None:
    added = nvcc_range(capability_of(arch))[0]
    return max(added or "", "12.9", key=numbers) if "f" in arch else added


def _needs_family_targets(gpu: Gpu) -> bool:
    exact = any(capability_of(arch) == gpu.capability or "f" in arch for arch in gpu.archs)
    return not exact and numbers(gpu.capability) >= (10, 0)


def check_topology(file: TopologyFile) -> None:
    """Refuse an unknown GPU, or one that the topology's own image cannot be built for."""
    if problems := _problems(file.topology, file.document.place):
        raise InputError(problems)


def cell_problems(playbook: Playbook, cell: Cell) -> list[str]:
    """The same for a cell, whose image may come from the playbook."""
    document = playbook.topologies[cell.settings.topology].document

    def place(section: str, key: str) -> str:
        if section == "image" and cell.settings.image:
            return playbook.place(cell.choice, section, key)
        return document.place(section, key)

    return _problems(cell.topology, place)


def _problems(topology: Topology, place: Place) -> list[str]:
    if topology.gpus is None:
        return []
    try:
        gpu = resolve_gpu(topology.gpus)
    except UnknownGpuError as error:
        return [f"{place('gpus', 'model')}: {error}"]
    if not any(runs_on(target, gpu.capability) for target in targets_of(gpu.archs)):
        return [
            f"{place('gpus', 'archs')}: code built for {', '.join(gpu.archs)} does not run on {gpu.name}, "
            f"whose capability is {gpu.capability}. Add {gpu.capability}, or remove `archs`."
        ]
    plan = plan_image(topology)
    if plan.image is None or plan.cuda_is_assumed:
        return []
    return list(cuda_problems(plan.image, gpu, str(plan.cuda), place))


def cuda_problems(image: Image, gpu: Gpu, cuda: str, place: Place) -> Iterator[str]:
    implied = bool(image.version and not image.cuda)
    at = place("image", "version" if implied else "cuda")
    subject = f"vLLM {image.version} is built with CUDA {cuda}" if implied else f"the image has CUDA {cuda}"

    def remedy(wanted: str) -> str:
        return f"Choose another version, or build one with `ref` and {wanted}" if implied else f"Set {wanted}"

    if gpu.min_cuda and numbers(cuda) < numbers(gpu.min_cuda):
        yield f"{at}: {subject}, but {gpu.name} needs {gpu.min_cuda}. {remedy(f'`cuda` {gpu.min_cuda} or later')}."
        return
    for arch in gpu.archs:
        added, removed = _first_cuda(arch), nvcc_range(capability_of(arch))[1]
        if added and numbers(cuda) < numbers(added):
            yield f"{at}: {subject}, but arch {arch} needs {added}. {remedy(f'`cuda` {added} or later')}."
        elif removed and numbers(cuda) >= numbers(removed):
            yield (
                f"{at}: {subject}, whose nvcc no longer builds arch {arch} for {gpu.name}. "
                f"{remedy(f'`cuda` below {removed}')}."
            )
    if _needs_family_targets(gpu) and not image.prebuilt and numbers(cuda) < (13, 0):
        yield (
            f"{place('gpus', 'archs')}: under CUDA {cuda}, vLLM builds its specialised kernels for exactly "
            f"{', '.join(gpu.archs)}, so they would not run on {gpu.name}. Add {gpu.capability}, or use CUDA 13."
        )
