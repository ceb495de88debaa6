"""A control is one change that is worth trying against a failure."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from orchestrator.engines.checks import Served
from orchestrator.engines.launch import Flags
from orchestrator.spec.topology import Parallelism

# The categories of failure, by what may cause them.
KERNELS = {"cuda_launch_config", "cuda_illegal_access", "cuda_arch_mismatch", "native_crash"}
STUCK = {"engine_stall", "nccl_timeout"}
LINKS = {"nccl_error", "network_config", "ray_placement", "ray_node_lost", "shared_memory", "version_mismatch"}
MEMORY = {"gpu_oom", "host_oom", "kv_cache_too_small"}
CODE = {"assertion", "exception", "wrong_output"}
TRANSFER = {"kv_transfer"}

Changes = Mapping[Any, Any]
"""Values by the path of their setting. None removes it."""


@dataclass(frozen=True)
class Control:
    title: str
    changes: Changes
    needs: str | None = None
    """A control that must have passed, since it turns off all that this one does and more."""
    sign: str | None = None
    """A pattern for the place in the engine's log that says what the changed setting came to."""
    needed: str | None = None
    """If the control passes, this phrase says what the failure needs."""


@dataclass(frozen=True)
class Failing:
    """A replica's settings, and how it fails."""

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
    role: str
    rdma: bool


@dataclass(frozen=True)
class Shrinking:
    """What `minimize` must know of an engine's flags. The last two tables hold the starts of names."""

    kept: frozenset[str]
    """Without these the engine would take more memory or a download, or could not load the model at all."""
    together: tuple[tuple[str, ...], ...]
    """It refuses only a part of one of these sets, or a prefill and a decode that differ in one."""
    of_a_split: tuple[str, ...]
    """These suit no plain server."""
    completed: Callable[[Served, Changes], Changes] = lambda _, changes: changes
    """It adds the changes without which these would not take effect."""
