"""A control is one change that is worth trying against a failure."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from orchestrator.engines.launch import Flags
from orchestrator.spec.topology import Parallelism

# The categories of failure, by what may cause them.
KERNELS = {"cuda_launch_config", "cuda_illegal_access", "cuda_arch_mismatch", "native_crash"}
STUCK = {"engine_stall", "nccl_timeout"}
LINKS = {"nccl_error", "network_config", "ray_placement", "ray_node_lost", "shared_memory", "version_mismatch"}
MEMORY = {"gpu_oom", "host_oom", "kv_cache_too_small"}
CODE = {"assertion", "exception", "wrong_output"}


@dataclass(frozen=True)
class Control:
    title: str
    changes: Mapping[Any, object]
    """Values by the path of their setting. None removes it."""
    needs: str | None = None
    """A control that must have passed, since it turns off all that this one does and more."""
    sign: str | None = None
    """A pattern for the place in the engine's log that says what the changed setting came to."""
    needed: str | None = None
    """If the control passes, this phrase says what the failure needs."""


@dataclass(frozen=True)
class Failing:
    """A server's settings, and how it fails."""

    model: str | None
    command: str | None
    serve: Flags
    env: Mapping[str, str]
    sizes: Parallelism
    gpus: bool
    release: tuple[int, ...]
    outcome: str
    category: str | None
    cause: str | None
