"""Whether RDMA carried an attempt's traffic, from NCCL's log or else from the port counters."""

import csv
import mmap
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from orchestrator.store.logs import server_logs
from orchestrator.store.records import Commands

# An idle port still exchanges management packets.
_MIN_BYTES = 1 << 20
_MAX_LINE = 400


@dataclass(frozen=True)
class Transport:
    kind: Literal["rdma", "tcp", "unknown"]
    proof: str
    """NCCL's line, what the counters showed, or why nothing is known."""
    where: str | None = None


def transport_of(folder: Path, hosts: int) -> Transport:
    """One rank on TCP slows every collective, so a fall-back outweighs any sign of RDMA."""
    if found := _find(folder, b"via NET/Socket/", b"Using network Socket"):
        return Transport("tcp", *found)
    if found := _find(folder, b"via NET/IB/"):
        return Transport("rdma", *found)
    moved = {node: size for node, size in _counted(folder) if size >= _MIN_BYTES}
    if len(moved) >= hosts:
        sizes = ", ".join(f"{size >> 20:,} MiB on {node}" for node, size in moved.items())
        proof = f"the RDMA ports moved at least this much each way: {sizes}"
        return Transport("rdma", proof, f"nodes/{next(iter(moved))}/telemetry.csv")
    counters = f"the port counters show RDMA traffic on {len(moved)} of {hosts} hosts"
    if found := _find(folder, b"via NET/"):
        return Transport("unknown", f"NCCL used a plugin of unknown kind, and {counters}: {found[0]}", found[1])
    return Transport("unknown", f"NCCL's log shows no connection between hosts, and {counters}")


def complaint(transport: Transport, fabric: str) -> tuple[str, list[str]]:
    """Why a cell on this transport does not pass, and what to do."""
    if transport.kind == "tcp":
        return f"the fabric is {fabric}, but NCCL fell back to TCP", [
            "Run `doctor`. NCCL needs /dev/infiniband and the verbs library in each node, an active port in "
            "NCCL_IB_HCA, and NCCL_IB_DISABLE unset.",
            "To measure TCP on purpose, set `fabric: tcp`.",
        ]
    return f"the fabric is {fabric}, but nothing shows that RDMA carried the traffic", [
        "Leave NCCL_DEBUG, NCCL_DEBUG_SUBSYS and NCCL_DEBUG_FILE unset, so that NCCL logs its transport.",
        "If this layout sends nothing through NCCL between hosts, add `waive: [rdma-traffic]` to the topology.",
    ]


def _find(folder: Path, *signs: bytes) -> tuple[str, str] | None:
    """The first line with one of the signs, and its place."""
    for path in server_logs(folder):
        if not path.stat().st_size:
            continue
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as log:
            at = min((place for place in map(log.find, signs) if place >= 0), default=None)
            if at is None:
                continue
            start = max(log.rfind(b"\n", 0, at) + 1, at - _MAX_LINE // 2)
            line = log[start : start + _MAX_LINE].partition(b"\n")[0].decode(errors="replace")
            number = 1 + sum(log[n : min(n + (1 << 20), at)].count(b"\n") for n in range(0, at, 1 << 20))
            return re.sub(r"\x1b\[[0-9;]*m", "", line).strip(), f"{path.relative_to(folder)}:{number}"
    return None


def _counted(folder: Path) -> Iterator[tuple[str, int]]:
    """For each node, the lesser of the bytes sent and received. Other ports than NCCL's may be loading the model."""
    plans = (Commands.read_if_whole(folder) or Commands()).nodes
    choices = {plan.name: plan.env.get("NCCL_IB_HCA", "") for plan in plans}
    for path in sorted(folder.glob("nodes/*/telemetry.csv")):
        totals = {"sent": 0, "received": 0}
        for column, growth in _growth(path).items():
            found = re.fullmatch(r"rdma_(.+):(\d+)_(sent|received)_bytes", column)
            if found and _selects(choices.get(path.parent.name, ""), found[1], found[2]):
                totals[found[3]] += growth
        yield path.parent.name, min(totals.values())


def _growth(path: Path) -> dict[str, int]:
    last: dict[str, int] = {}
    growth: dict[str, int] = {}
    with path.open(encoding="utf-8", errors="replace") as file:
        for row in csv.DictReader(line for line in file if line.endswith("\n")):
            for column, text in row.items():
                if column and column.startswith("rdma_") and text and text.isdecimal():
                    # A counter that falls was reset.
                    growth[column] = growth.get(column, 0) + max(0, int(text) - last.get(column, int(text)))
                    last[column] = int(text)
    return growth


def _selects(choice: str, hca: str, port: str) -> bool:
    """NCCL_IB_HCA's rule: names are prefixes unless the list starts with `=`, and `^` before that excludes them."""
    names = choice.removeprefix("^")
    entries = [entry.split(":") for entry in names.removeprefix("=").split(",") if entry]
    listed = any(
        (hca == name if names.startswith("=") else hca.startswith(name)) and rest[:1] in ([], [""], [port])
        for name, *rest in entries
    )
    return not entries or listed != choice.startswith("^")
