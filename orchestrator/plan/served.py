"""A cell in the terms of its engine's rules."""

from orchestrator.engines.checks import Problem, Served
from orchestrator.plan.cells import Cell
from orchestrator.spec.settings import DECODE, PREFILL, SERVE


def served(worker: Cell, role: str = SERVE) -> Served:
    """`worker` is one of a cell's `workers`."""
    settings = worker.settings
    return Served(settings.model, settings.serve, worker.topology.parallelism, worker.layout.nodes, role)


def split_problems(cell: Cell) -> list[Problem]:
    """Return what would keep KV from moving between the cell's prefill and decode."""
    if not (cell.engine.traits.managed and PREFILL in cell.settings.roles):
        return []
    workers = cell.workers
    return list(cell.engine.checks.split(served(workers[PREFILL], PREFILL), served(workers[DECODE], DECODE)))
