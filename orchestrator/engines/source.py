"""Where an engine's releases and code come from."""

from collections.abc import Mapping
from dataclasses import dataclass, field

ROUTER_REQUIRES = ("aiohttp", "fastapi", "orjson", "requests", "setproctitle", "uvicorn")


@dataclass(frozen=True)
class Companion:
    """A router or a KV connector. Its pins are installed without their dependencies, which would bring CUDA."""

    pins: tuple[str, ...]
    requires: tuple[str, ...]
    """The dependencies that it does take."""
    cuda_pins: Mapping[int, tuple[str, ...]] = field(default_factory=dict)
    """What replaces `pins` from each major version of CUDA on."""

    def pins_for(self, cuda: int | None) -> tuple[str, ...]:
        fitting = [since for since in self.cuda_pins if cuda and since <= cuda]
        return self.cuda_pins[max(fitting)] if fitting else self.pins


@dataclass(frozen=True)
class Source:
    package: str
    """Its distribution, which is also the name that Python imports."""
    repository: str
    releases: str
    """The repository of its release images."""
    default_version: str | None = None
    """The release for a playbook that names no image, on a topology whose image is another engine's."""
    companions: Mapping[str, Companion] = field(default_factory=dict)
    """By the names in its traits' `router_needs` and `split_needs`."""
