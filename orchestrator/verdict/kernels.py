"""Which GPU kernel is guilty, from what the nodes read in CUDA core dumps."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from orchestrator.store.records import GpuKernels, GpuProcess, Kernel, StackIndex
from orchestrator.verdict.stacks import fold
from orchestrator.verdict.stacks.captured import replica_of

_COLLECTIVE = re.compile(r"(?i)nccl|nvshmem|deep_ep|cross_device_reduce|all_?reduce|all_?gather|reduce_?scatter")
_LONGEST = 200


@dataclass(frozen=True)
class Blame:
    words: str = ""
    """What the dumps show, or why there are none."""
    kernel: str | None = None
    symbol: str = ""
    replica: str | None = None


class _Place(NamedTuple):
    node: str
    replica: str | None
    rank: str | None

    def __str__(self) -> str:
        return " ".join(filter(None, self))


def blame(attempt: Path) -> Blame:
    nodes = {node: found for node in sorted(attempt.glob("nodes/*/")) if (found := GpuKernels.read_if_whole(node))}
    indexes = {node.name: StackIndex.read_if_whole(node) or StackIndex() for node in attempt.glob("nodes/*/") if nodes}
    jobs = {(node, one.pid): one.job for node, index in indexes.items() for one in index.processes}
    processes = [
        (_Place(node.name, jobs.get((node.name, one.pid)) or replica_of(attempt, node.name, one.pid), one.rank), one)
        for node, found in nodes.items()
        for one in found.processes
    ]
    if faulted := [(kernel, place) for place, one in processes for kernel in one.faulted]:
        return _blame_rarest(faulted, "the GPU faulted in")
    if any(found.spinning and found.asked for found in nodes.values()):
        busy = [(place, one) for place, one in processes if one.running]
        if len({place.replica for place, _ in busy}) > 1:  # A healthy replica runs kernels too.
            odd = {one.job for one in fold(attempt).odd}
            busy = [(place, one) for place, one in busy if place.replica in odd] or busy
        if busy:
            workers = [one.job for index in indexes.values() for one in index.processes if one.role == "worker"]
            return _blame_stuck(busy, sum(job in {None, *(place.replica for place, _ in busy)} for job in workers))
    if errors := [f"{one.error}, on {place._replace(rank=None)}" for place, one in processes if one.error]:
        return Blame(f"the kernel is not known: {errors[0]}")
    if any(found.spinning and found.asked and not found.processes for found in nodes.values()):
        return Blame("the kernel is not known, since no process listens on CUDA_COREDUMP_PIPE")
    return Blame()


def _blame_stuck(busy: list[tuple[_Place, GpuProcess]], workers: int) -> Blame:
    running = [(kernel, place) for place, one in busy for kernel in one.running]
    # A rank spins in a collective for as long as another is late, so such a kernel is guilty only if none is.
    if own := [entry for entry in running if not _COLLECTIVE.search(short_name(entry[0].name))]:
        return _blame_rarest(own, "the GPU is stuck in")
    if len(busy) >= workers:
        return _blame_rarest(running, "every GPU is stuck in a collective, as in")
    kernel, place = running[0]
    whose = f" of {place.replica}" if place.replica else ""
    return Blame(f"{len(busy)} of {workers} GPUs{whose} wait for the others in {short_name(kernel.name)}")


def _blame_rarest(entries: list[tuple[Kernel, _Place]], words: str) -> Blame:
    """Blame the kernel that the fewest ranks are in, since the odd rank is the one that holds the others up."""
    counts = Counter(kernel.symbol for kernel, _ in entries)
    kernel, place = min(entries, key=lambda entry: (counts[entry[0].symbol], entry[0].symbol))
    name, others = short_name(kernel.name), counts[kernel.symbol] - 1
    more = f" and {others} more" if others else ""
    return Blame(f"{words} kernel {name} on {place}{more}", name, kernel.symbol, place.replica)


def short_name(declaration: str) -> str:
    """Drop a C++ kernel's return type, its parameters and the arguments of its nested templates."""
    depth, kept = 0, ""
    for character in declaration.replace("(anonymous namespace)::", "").removeprefix("void "):
        if character == "(" and not depth:
            break
        depth += character == "<"
        kept += character if depth < 2 else ""
        depth -= character == ">"
    kept = kept.replace(" >", ">")
    return kept if len(kept) <= _LONGEST else kept[: _LONGEST - 3] + "..."
