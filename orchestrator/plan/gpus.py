"""The table in images/gpus.yaml, and a topology's GPU."""

import re
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import yaml

from orchestrator import paths
from orchestrator.engines import DEFAULT
from orchestrator.engines.base import Engine
from orchestrator.plan.archs import numbers
from orchestrator.spec.model import suggest
from orchestrator.spec.topology import Gpus


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: str
    platform: str
    min_cuda: str | None
    min_driver: int | None
    archs: tuple[str, ...]


class UnknownGpuError(ValueError):
    pass


@cache
def _data() -> Any:
    text = (paths.shipped("images") / "gpus.yaml").read_text(encoding="utf-8")
    return yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))


@cache
def table() -> dict[str, Gpu]:
    return {name: Gpu(name, **row | {"archs": tuple(row["archs"])}) for name, row in _data()["gpus"].items()}


@cache
def find_gpu(name: str) -> Gpu | None:
    """The GPU that a person or nvidia-smi means. Only whole words match, so an RTX A1000 is no A100."""
    words = _words(name)[:20]
    phrases = {"".join(words[start : end + 1]) for end in range(len(words)) for start in range(end + 1)}
    spellings = {model: model for model in table()} | _data()["aliases"]
    models = {model for spelling, model in spellings.items() if "".join(_words(spelling)) in phrases}
    return table()[models.pop()] if len(models) == 1 else None


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", name.lower())


def resolve_gpu(gpus: Gpus) -> Gpu:
    """The table's row with the topology's own fields on top."""
    gpu = find_gpu(gpus.model)
    if gpus.capability and (gpu is None or gpu.capability != gpus.capability):
        name, platform = (gpu.name, gpu.platform) if gpu else (gpus.model, "linux/amd64")
        gpu = Gpu(name, gpus.capability, platform, nvcc_range(gpus.capability)[0], None, (gpus.capability,))
    if gpu is None:
        raise UnknownGpuError(
            f"the GPU `{gpus.model}` is unknown. {suggest(gpus.model, table())} For another GPU, add its `capability`, "
            "which `nvidia-smi --query-gpu=compute_cap --format=csv` prints."
        )
    overrides = {key: getattr(gpus, key) for key in ("platform", "min_cuda", "min_driver", "archs")}
    return replace(gpu, **{key: value for key, value in overrides.items() if value})


def nvcc_range(capability: str) -> tuple[str | None, str | None]:
    """The first CUDA that builds for the capability and the first that no longer does, where they are known."""
    return _data()["nvcc"]["added"].get(capability), _data()["nvcc"]["removed"].get(capability)


def driver_for(cuda: str) -> int | None:
    """The oldest driver branch that runs programs built with this CUDA."""
    drivers: dict[int, int] = _data()["drivers"]
    return drivers.get(numbers(cuda)[0])


def release_cuda(version: str, engine: Engine = DEFAULT) -> str | None:
    """The CUDA that a release is built with. None for what is no known release, such as `nightly`."""
    if not re.match(r"v?[0-9]+\.[0-9]+", version):
        return None
    if variant := re.search(r"[-+.]cu([0-9]{2})([0-9])\b", version):
        return f"{variant[1]}.{variant[2]}"
    releases = reversed(list(engine.source.release_cudas.items()))
    return next((cuda for first, cuda in releases if numbers(first) <= (*numbers(version), 0)), None)
