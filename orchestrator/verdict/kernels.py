"""Which GPU kernel is guilty, from what the nodes read in CUDA core dumps."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from orchestrator.store.records import GpuKernels, Kernel, StackIndex

_COLLECTIVE = re.compile(r"(?i)nccl|nvshmem|deep_ep|cross_device_reduce|all_?reduce|all_?gather|reduce_?scatter")
_LONGEST = 200


@dataclass(frozen=True)
class Blame:
    words: str = ""
    """What the dumps show, or why there are none."""
    kernel: str | None = None
    symbol: str = ""


def blame(attempt: Path) -> Blame:
    nodes = {node: found for node in sorted(attempt.glob("nodes/*/")) if (found := GpuKernels.read_if_whole(node))}
    processes = [(node.name, one) for node, found in nodes.items() for one in found.processes]
    if faulted := [(kernel, node, one.rank) for node, one in processes for kernel in one.faulted]:
        return _blame_rarest(faulted, "the GPU faulted in")
    running = [(kernel, node, one.rank) for node, one in processes for kernel in one.running]
    if any(found.spinning and found.asked for found in nodes.values()) and running:
        # A rank spins in a collective for as long as another is late, so such a kernel is guilty only if none is.
        if own := [entry for entry in running if not _COLLECTIVE.search(short_name(entry[0].name))]:
            return _blame_rarest(own, "the GPU is stuck in")
        if (waiting := sum(bool(one.running) for _, one in processes)) >= _workers(attempt):
            return _blame_rarest(running, "every GPU is stuck in a collective, as in")
        return Blame(f"{waiting} of {_workers(attempt)} GPUs wait for the others in {short_name(running[0][0].name)}")
    if errors := [f"{one.error}, on {node}" for node, one in processes if one.error]:
        return Blame(f"the kernel is not known: {errors[0]}")
    if any(found.spinning and found.asked and not found.processes for found in nodes.values()):
        return Blame("the kernel is not known, since no process listens on CUDA_COREDUMP_PIPE")
    return Blame()


def _blame_rarest(entries: list[tuple[Kernel, str, str | None]], words: str) -> Blame:
    """Blame the kernel that the fewest ranks are in, since the odd rank is the one that holds the others up."""
    counts = Counter(kernel.symbol for kernel, _, _ in entries)
    kernel, node, rank = min(entries, key=lambda entry: (counts[entry[0].symbol], entry[0].symbol))
    name, others = short_name(kernel.name), counts[kernel.symbol] - 1
    place = " ".join(filter(None, [node, rank])) + (f" and {others} more" if others else "")
    return Blame(f"{words} kernel {name} on {place}", name, kernel.symbol)


def _workers(attempt: Path) -> int:
    indexes = filter(None, map(StackIndex.read_if_whole, attempt.glob("nodes/*/")))
    return sum(one.role == "worker" for index in indexes for one in index.processes)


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
