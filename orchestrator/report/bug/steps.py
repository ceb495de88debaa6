"""The commands that a reader pastes to start the server as the run did."""

import re
import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from orchestrator.report.bug.case import Case
from orchestrator.report.bug.variables import that_matter
from orchestrator.secrets import HIDDEN
from orchestrator.store.records import Commands

_WIDTH = 100
# Each has a default that works.
_PORTS = ("port", "master-port", "data-parallel-rpc-port")
_OF_OUR_RAY = re.compile(r"--(port|ray-client-server-port|temp-dir|include-dashboard|disable-usage-stats|block)\b")
_FREE_PORT = re.compile(r"--[\w-]+-port=0$")


@dataclass(frozen=True)
class Step:
    node: str
    text: str


def server_steps(case: Case) -> list[Step]:
    """Return the steps in their order. With Ray, every node has joined before the server starts."""
    nodes, settings = (Commands.read(case.evidence) or Commands()).nodes, case.cell.settings
    nodes = [node for node in nodes if node.ray or node.serve]
    with_ray = any(node.ray for node in nodes)
    networked = with_ray or len(nodes) > 1 or case.failure.category == "network_config"
    steps, servers = [], []
    for node in nodes:
        env = that_matter(node.env, settings.env, [one.env for one in nodes], networked)
        lines = [f"export {name}={_quoted(value)}" for name, value in env.items()]
        argv = node.serve or []
        if settings.engine == "vllm":
            argv = _without(argv, {"host", *(name for name in _PORTS if name not in settings.serve)})
        serve = [pasteable(_without(argv, ()))] if argv else []
        if node.ray:
            lines.append(pasteable(_ray(node.ray, len(nodes))))
        if node.ray and len(nodes) > 1:
            servers += [Step(node.name, line) for line in serve]
        else:
            lines += serve
        steps.append(Step(node.name, "\n".join(lines)))
    return steps + servers


def _quoted(value: str) -> str:
    """zsh would take NCCL's `=eth0` for the name of a program."""
    return f"'{value}'" if value.startswith("=") and shlex.quote(value) == value else shlex.quote(value)


def _without(argv: Sequence[str], flags: Collection[str]) -> list[str]:
    """Drop those flags with their values, and any flag whose value is a secret."""
    kept: list[str] = []
    for word in argv:
        if kept and kept[-1].startswith("--") and (kept[-1][2:] in flags or word == HIDDEN):
            kept.pop()
        else:
            kept.append(word)
    return kept


def _ray(argv: Sequence[str], nodes: int) -> list[str]:
    shares_a_host = nodes > 1 and any(word.startswith("--node-ip-address=127.") for word in argv)
    kept = [word for word in argv if not _OF_OUR_RAY.match(word) and (shares_a_host or not _FREE_PORT.match(word))]
    return [re.sub(r"^(--address=.*):\d+$", r"\1:6379", word) for word in kept]


def pasteable(argv: Sequence[str]) -> str:
    """Quote a command, and break it into lines before its flags."""
    parts: list[str] = []
    for word in argv:
        if parts and not word.startswith("-"):
            parts[-1] += f" {shlex.quote(word)}"
        else:
            parts.append(shlex.quote(word))
    lines = parts[:1]
    for part in parts[1:]:
        if len(lines[-1]) + len(part) < _WIDTH:
            lines[-1] += f" {part}"
        else:
            lines.append(f"  {part}")
    return " \\\n".join(lines)
