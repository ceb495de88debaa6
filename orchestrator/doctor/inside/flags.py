"""`flags`: the image's own `vllm serve` accepts every planned command line."""

import difflib
from collections.abc import Sequence
from typing import cast

from orchestrator.cluster.cluster import Cluster
from orchestrator.doctor.finding import Finding
from orchestrator.doctor.inside.ask import ask_at_length, unanswered
from orchestrator.doctor.inside.places import Places
from orchestrator.hosts.fanout import fan_out
from orchestrator.node.checks.flags import Parsed, Refusal
from orchestrator.plan.cells import Cell
from orchestrator.plan.commands import plan_server

_IMPORT_SECONDS = 180


def check(cluster: Cluster, cells: Sequence[Cell], places: Places) -> list[Finding]:
    """Parse every command line in one process on the head. `versions` checks that other nodes have the same vLLM."""
    commands: dict[tuple[str, ...], Cell] = {}
    for cell in cells:
        for job in plan_server(cell, cluster.sites).server_jobs:
            commands.setdefault(tuple(job.argv), cell)
    head, request, limit = cluster.head, {"commands": list(commands)}, _IMPORT_SECONDS + len(commands) / 10
    results = fan_out([head.name], lambda _: ask_at_length(cluster, head, "flags", request, limit))
    if results.errors:
        return unanswered(["flags"], results)
    facts = cast(Parsed, results.values[head.name])
    if error := facts.get("import_error"):
        fact = f"`vllm serve` cannot be imported: {' '.join(error.split())[:400]}"
        return [Finding("flags", "error", head.name, fact, "Set `image` to one with a working vLLM, 0.11 or later")]
    return [
        _finding(cell, refusal, facts, places)
        for cell, refusals in zip(commands.values(), facts["refusals"], strict=True)
        for refusal in refusals
    ]


def _finding(cell: Cell, refusal: Refusal, facts: Parsed, places: Places) -> Finding:
    flag, engine = refusal["flag"], f"vLLM {facts['version']}".strip()
    spellings = [flag, flag.lstrip("-"), flag.removeprefix("--no-")] if flag else []
    key = next((name for name in spellings if name in cell.settings.serve), None)
    place = places.of(cell, "serve", key) if key else places.of(cell, "serve")
    fact = f"{engine} has no flag {flag}" if refusal["unknown"] else f"{engine} refuses the flags: {refusal['said']}"
    if flag and not key:
        place = places.of(cell, "image")
        remedy = "The layout and launcher call for that flag, so use a newer image or the other `launcher`"
    elif flag and refusal["unknown"]:
        close = difflib.get_close_matches(flag, facts["known"], 1, 0.8)
        remedy = f"Write {close[0]} if you meant that, or remove it" if close else "Remove it, or use another image"
    else:
        remedy = f"See `vllm serve --help={flag.lstrip('-') if flag else 'all'}` in the image"
    return Finding("flags", "error", place, fact, remedy)
