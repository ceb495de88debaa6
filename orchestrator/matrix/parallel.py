"""Run servers that need only part of a cluster side by side, each part as a small cluster of its own."""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from orchestrator import interrupt
from orchestrator.cluster.prepared import Prepared
from orchestrator.matrix.worker import work
from orchestrator.plan.cells import Cell, grouped
from orchestrator.plan.schedule import on_slice, slices
from orchestrator.run.run import Run
from orchestrator.spec.topology import Topology


def run_side_by_side(run: Run, pending: list[Cell], prepared: Prepared) -> None:
    for batch in grouped(pending, _shape):
        servers = grouped(batch, lambda cell: cell.server_key)
        gpus = _usable_gpus(batch[0].topology, prepared)
        # A fixed port, a fault's node and the places of replicas cannot move to another part.
        fixed = any("port" in one.serve or one.faults or one.roles for one in (cell.settings for cell in batch))
        movable = gpus is not None and not fixed
        parts = list(islice(slices(batch[0], gpus or {}), min(run.options.parallel, len(servers)))) if movable else []
        if len(parts) < 2:
            work(run, [batch], prepared)
        else:
            run.progress.say(f"running {len(servers)} servers on {len(parts)} parts of {parts[0].name} at once")
            _run_on_parts(run, deque(servers), parts, prepared)


def _shape(cell: Cell) -> str:
    return str([cell.layout, bool(cell.settings.roles)])


def _usable_gpus(topology: Topology, prepared: Prepared) -> dict[str, list[int]] | None:
    """Each node's GPUs by the host's indexes, within what a scheduler allows. None if those are not known."""
    usable = {}
    for name, node in topology.nodes.items():
        usable[name] = list(topology.gpu_indexes(name))
        visible = prepared.provider.survey().values[name].visible_gpus
        if visible and not topology.isolated and not isinstance(node.gpus, tuple):
            allowed = [word.strip() for word in visible.split(",")]
            if not all(word.isdecimal() for word in allowed):
                return None
            usable[name] = [int(allowed[index]) for index in usable[name] if index < len(allowed)]
    return usable


def _run_on_parts(run: Run, servers: deque[list[Cell]], parts: list[Topology], prepared: Prepared) -> None:
    errors: list[BaseException] = []

    def work_on(part: Topology, done: threading.Event) -> None:
        def batches() -> Iterator[list[Cell]]:
            with suppress(IndexError):
                while True:
                    yield [on_slice(cell, part) for cell in servers.popleft()]

        try:
            with interrupt.following():
                work(run, batches(), prepared)
        except BaseException as error:
            errors.append(error)
            run.ledger.stop("another part of the run failed")
        finally:
            done.set()

    # Each thread sees an interrupt by itself, and cleans up its own part before this one goes on.
    with interrupt.shielded():
        events = [threading.Event() for _ in parts]
        for part, done in zip(parts, events, strict=True):
            threading.Thread(target=work_on, args=(part, done), daemon=True).start()
        for done in events:
            done.wait()
    if errors:
        raise errors[0]
