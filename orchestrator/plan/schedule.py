"""Which cells run, in which order, and on which part of a cluster."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from orchestrator.errors import InputError
from orchestrator.plan.cells import Cell, digest, grouped, matches
from orchestrator.spec.playbook import Playbook, read_assignment
from orchestrator.spec.topology import Topology


def select(playbook: Playbook, cells: list[Cell], patterns: Sequence[str]) -> list[Cell]:
    """The cells that any pattern picks: part of an id, a glob, or `key=value` terms joined by commas."""
    chosen: set[str] = set()
    for pattern in patterns:
        if "=" in pattern:
            terms = re.split(r",(?=[\w.-]+=)", pattern)
            wanted = tuple(one for term in terms for one in read_assignment("--only", term, cells[0].engine.dialect))
            picked = {cell.id for cell in cells if matches(cell, wanted)}
        else:
            picked = {cell.id for cell in cells if pattern in cell.id or fnmatchcase(cell.id, pattern)}
        if not picked:
            raise InputError(
                f"--only: `{pattern}` matches no cell of {playbook.name}. `plan` lists their ids and values."
            )
        chosen |= picked
    return _with_references(cells, chosen) if patterns else cells


def shard(cells: list[Cell], number: int, count: int) -> list[Cell]:
    """Whole server groups, dealt out largest first. It depends on the playbook alone, not on a shard's hosts."""
    loads, chosen = [0] * count, set()
    for group in sorted(grouped(cells, lambda cell: cell.server_key), key=len, reverse=True):
        lightest = loads.index(min(loads))
        loads[lightest] += sum(0 if cell.skip_reason else 1 + _benches(cell) for cell in group)
        if lightest == number - 1:
            chosen |= {cell.id for cell in group}
    return _with_references(cells, chosen)


def _benches(cell: Cell) -> int:
    return cell.settings.seek.probes if cell.settings.seek else cell.settings.repeats


def _with_references(cells: list[Cell], chosen: set[str]) -> list[Cell]:
    needed = chosen | {other for cell in cells if cell.id in chosen for other in cell.references.values()}
    return [cell for cell in cells if cell.id in needed]


def order(cells: list[Cell]) -> list[list[Cell]]:
    """A list for each cluster, arranged so that each image, cluster, Ray and server starts once.

    The playbook's order stands otherwise, except that a reference runs before the cells that are compared with it.
    """

    def together(some: list[Cell], *keys: str) -> list[Cell]:
        if not keys:
            return some
        groups = grouped(some, lambda cell: digest([cell.values[key] for key in keys[0].split()]))
        return [cell for group in groups for cell in together(group, *keys[1:])]

    runnable = sorted((cell for cell in cells if not cell.skip_reason), key=lambda cell: bool(cell.references))
    clusters = grouped(together(runnable, "image", "launcher env"), lambda cell: cell.cluster_key)
    return [[cell for same in grouped(one, lambda cell: cell.server_key) for cell in same] for one in clusters]


def slices(cell: Cell, gpus: Mapping[str, Sequence[int]]) -> Iterator[Topology]:
    """Parts of the cell's topology that each hold its layout, with no GPU in common. Without GPUs, no node."""
    topology, layout = cell.topology, cell.layout
    names = list(topology.nodes)
    for first in range(0, len(names) - layout.nodes + 1, layout.nodes):
        part = names[first : first + layout.nodes]
        each = layout.ranks_per_node
        for share in range(min(len(gpus[name]) for name in part) // each if topology.gpus else 1):
            own = {name: tuple(gpus[name][share * each : (share + 1) * each]) or None for name in part}
            nodes = {name: topology.nodes[name].model_copy(update={"gpus": own[name]}) for name in part}
            yield topology.model_copy(update={"nodes": nodes})


def on_slice(cell: Cell, part: Topology) -> Cell:
    return replace(cell, topology=cell.topology.model_copy(update={"nodes": part.nodes}))
