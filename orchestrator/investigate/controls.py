"""The single changes worth trying against a failure. Pure."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from orchestrator.engines.controls import CODE, KERNELS, LINKS, STUCK, Control, Failing
from orchestrator.plan.archs import release_of
from orchestrator.plan.cells import Cell
from orchestrator.store.logs import server_logs
from orchestrator.verdict.judge import Verdict
from orchestrator.verdict.logs.source import blocks


def controls_for(cell: Cell, verdict: Verdict, packages: Mapping[str, str]) -> Iterator[Control]:
    """Yield the changes to try against a verdict. `packages` are the engine's, with their versions."""
    category = "wrong_output" if verdict.outcome == "wrong_output" else verdict.category
    settings, sizes, engine = cell.settings, cell.topology.parallelism, cell.engine
    yield from engine.controls(
        Failing(
            settings.model,
            settings.command,
            settings.serve,
            settings.env,
            sizes,
            bool(cell.topology.gpus),
            release_of(packages.get(engine.source.package, "")),
            verdict.outcome,
            category,
            verdict.root_cause,
        )
    )
    if not engine.traits.managed:
        return
    if sizes.expert_parallel and category in KERNELS | STUCK | CODE | LINKS:
        yield Control(
            "no expert parallelism", {("parallelism", "expert_parallel"): False}, needed="with expert parallelism"
        )
    if engine.traits.on_ray and sizes.tp * sizes.pp * sizes.dp > 1 and category in STUCK | LINKS | CODE:
        other = "native" if cell.topology.launcher == "ray" else "ray"
        if other == "native" or "ray" in packages:
            yield Control(
                f"the {other} launcher", {("launcher",): other}, needed=f"with the {cell.topology.launcher} launcher"
            )
    if sizes.tp > 1 and sizes.pp == sizes.dcp == 1 and cell.layout.nodes > 1 and category in STUCK | LINKS:
        split = {("parallelism", "tp"): sizes.tp // cell.layout.nodes, ("parallelism", "pp"): cell.layout.nodes}
        yield Control("a pipeline between nodes", split)
    if category in KERNELS | STUCK | CODE | LINKS:
        halvable = [key for key in ("dcp", "dp", "pp", "tp") if getattr(sizes, key) > 1]
        for key in halvable[:2]:
            size = getattr(sizes, key)
            yield Control("a smaller layout", {("parallelism", key): size // 2}, needed=f"with {key.upper()} {size}")


def took_effect(control: Control, before: Path, after: Path) -> bool | None:
    """Compare what the logs of two attempts say of the control's setting. Return None if they do not say."""

    def said(attempt: Path) -> set[bytes]:
        starts = (next(iter(blocks(log)), b"") for log in server_logs(attempt))
        return {found for text in starts for found in re.findall(str(control.sign).encode(), text)}

    old, new = (said(before), said(after)) if control.sign else (set(), set())
    return old != new if old and new else None
