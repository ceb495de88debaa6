"""issue.md, in the shape of vLLM's bug template. It is made from a bundle's folder, which is already redacted."""

import json
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from orchestrator.report import excerpts
from orchestrator.report.bug.render import render
from orchestrator.report.words import figure, plain
from orchestrator.store.files import read_json
from orchestrator.store.records import Commands, Environment, NodeCommands, Row

MAX_CHARACTERS = 65_536
"""GitHub's limit for the text of an issue."""
_TITLE = 200
_WORDS = {
    "start_failure": "The server does not start",
    "crash": "Crash",
    "hang": "Hang",
    "request_errors": "Requests fail",
    "wrong_output": "Wrong output",
}


def title(failure: dict[str, Any], playbook: dict[str, Any], topology: dict[str, Any]) -> str:
    sizes = playbook["parallelism"]
    layout = [f"{key.upper()} {sizes[key]}" for key in ("tp", "pp", "dp", "dcp") if sizes[key] > 1]
    model, gpu = str(playbook.get("model") or "").rstrip("/").rpartition("/")[2], topology.get("gpus", {}).get("model")
    setting = ", ".join(filter(None, [model, *layout, "EP" * sizes["expert_parallel"], gpu or "CPU"]))
    lines = (failure["root_cause"] or failure["reason"]).splitlines()
    cause = re.sub(r"(?:/[\w.+@~-]+)+/(?=[\w.+-])", "", " ".join(" ".join(lines).split()))
    return plain(f"[Bug]: {_WORDS[failure['outcome']]} ({plain(setting, 90)}): {cause}", _TITLE)


def issue(folder: Path, manifest: dict[str, Any], playbook: dict[str, Any], topology: dict[str, Any]) -> str:
    """Each part gets less room until the whole fits. The bundle has all of it."""
    evidence, failure = folder / "evidence", manifest["failure"]
    nodes = [path.parent for path in sorted(evidence.glob("nodes/*/environment.json"))]
    environments = {node.name: Environment.read_if_whole(node) or Environment() for node in nodes}
    logs = excerpts.logs(evidence, failure["where"], failed=True)
    values = {
        **manifest,
        "playbook": playbook,
        "topology": topology,
        "lock": read_json(folder / "lock.json"),
        "environments": list(_environments(environments)),
        "commands": list(_commands((Commands.read(evidence) or Commands()).nodes)),
        "load": _load(playbook["bench"]),
        "logs": [log for log in logs if "cause" in log] or [log for log in logs if log["lines"]][:2],
        "stacks": excerpts.stacks(evidence) if failure["outcome"] == "hang" or failure["odd_ranks"] else "",
    }
    room = 24_000
    while len(text := render("issue.md", room=room, **values)) > MAX_CHARACTERS - 500 and room > 100:
        room = room * 2 // 3
    return text


def control(row: Row, subject: Row) -> dict[str, object]:
    """A line of the control matrix."""
    metrics, rate = row.metrics, figure(row, "output_throughput")
    alike = row.signature == subject.signature
    kind = " (this report)" if row.id == subject.id else " (same cause)" if alike else " (another cause)"
    return {
        "settings": row.axes,
        "outcome": row.outcome + (kind if row.signature else ""),
        "requests": f"{metrics.get('completed')}/{metrics.get('num_prompts')}" if metrics else "",
        "output_throughput": "" if rate is None else f"{rate:.1f}",
    }


def _environments(found: dict[str, Environment]) -> Iterator[tuple[str, str]]:
    """The first node's whole, and of the others what differs from it."""
    first: list[str] = []
    for node, one in found.items():
        lines = (one.collect_env or f"Not collected: {one.missing}").splitlines()
        own = [line for line in lines if line not in first]
        yield (f"{node}, where it differs" if first else node), "\n".join(own if first else lines) or "Nothing differs."
        first = first or (lines if one.collect_env else [])


def _commands(nodes: list[NodeCommands]) -> Iterator[tuple[str, str]]:
    for node in nodes:
        env = {name: value for name, value in node.env.items() if node is nodes[0] or nodes[0].env.get(name) != value}
        lines = [] if node is nodes[0] else [f"# The environment of {nodes[0].name}, with:"]
        lines += [f"export {name}={shlex.quote(value)}" for name, value in env.items()]
        lines += [shlex.join(node.ray) + " &"] if node.ray else []
        yield node.name, "\n".join(lines + ([shlex.join(node.serve)] if node.serve else []))


def _load(bench: dict[str, Any]) -> str:
    if command := bench.get("command"):
        return str(command)
    flags = {name: value for name, value in bench.items() if name not in ("tool", "flags")} | bench.get("flags", {})
    texts = {name: value if isinstance(value, str) else json.dumps(value) for name, value in flags.items()}
    return " ".join(f"--{name} {shlex.quote(text)}" for name, text in texts.items()) or "the defaults"
