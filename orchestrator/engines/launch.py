"""What an engine is told about a launch, and how flags become argv."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from orchestrator.spec.topology import Parallelism


@dataclass(frozen=True)
class Launch:
    """One node's part in one server."""

    model: str | None
    flags: Mapping[str, Any]
    parallelism: Parallelism
    launcher: str
    rank: int
    nodes: int
    ranks_per_node: int
    address: str
    head: str
    host: str
    ports: Mapping[str, int]
    """The head's ports, except that `api` is this node's own."""
    startup_seconds: float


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
