"""What an engine is told about a launch, and how flags become argv."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from orchestrator.spec.topology import Parallelism

Flags = Mapping[str, Any]


@dataclass(frozen=True)
class Launch:
    """One node's part in one replica. Without roles, the whole server is one replica of the role `serve`."""

    model: str | None
    flags: Flags
    parallelism: Parallelism
    launcher: str
    rank: int
    nodes: int
    ranks_per_node: int
    address: str
    head: str
    """The address of the replica's first node."""
    host: str
    ports: Mapping[str, int]
    """The ports of the replica's first node, except that `api` is this node's own."""
    startup_seconds: float
    command: str | None = None
    role: str = "serve"
    replica: int | None = None
    """Its number within its role, if the server has roles."""
    on_cpu: bool = False
    cores: Sequence[int] = ()
    """The node's processors, where they are known."""
    interface: str = "lo"
    rdma_ports: Sequence[str] = ()
    """The node's ports on an RDMA fabric, such as `mlx5_0:1`."""
    release: tuple[int, ...] = ()
    """The engine's version. One that is not known counts as the newest."""
    traces: str | None = None
    """The folder for the profiler's traces, if the bench asks for them."""


@dataclass(frozen=True)
class Worker:
    """A replica, as a router reaches it."""

    url: str
    kv_port: int | None


@dataclass(frozen=True)
class Routing:
    host: str
    ports: Mapping[str, int]
    """`api` is the router's own, and `metrics` is for its own counters."""
    flags: Flags
    workers: Mapping[str, Sequence[Worker]]
    """By role."""


@dataclass(frozen=True)
class Job:
    argv: list[str] | None
    """This is None on a node where Ray starts the workers."""
    env: dict[str, str] = field(default_factory=dict)
    """The variables that we set for the engine's sake."""


def flag_argv(flags: Mapping[str, Any]) -> list[str]:
    argv: list[str] = []
    for name, value in flags.items():
        flag = name if name.startswith("-") else f"--{name}"
        if value is True or value is None:
            argv.append(flag)
        elif value is False:
            argv.append(f"--no-{name.lstrip('-')}")
        elif isinstance(value, list):
            argv += [flag, *map(_text, value)] if value else []
        elif (text := _text(value)).startswith("-") and not isinstance(value, int | float):
            argv.append(f"{flag}={text}")
        else:
            argv += [flag, text]
    return argv


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), ensure_ascii=False)
