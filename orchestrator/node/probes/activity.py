"""Tell real work from spinning. Pure: samples in, signs out.

A hung engine is often at 100 % CPU and 100 % GPU, so neither shows progress. Work moves data.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

BUSY_CORES = 0.05
WORKING_CORES = 0.1
"""Low, because a compiler on a crowded host gets only a share of a core."""
DISK_BYTES_PER_SECOND = 256 << 10
BULK_BYTES_PER_CALL = 8 << 10
NEW_PAGES_PER_SECOND = 100
PAGE_BYTES = 4096
NEWBORN_SECONDS = 3.0
POWER_FACTOR, POWER_WATTS = 1.5, 25.0
"""Both margins over the lowest draw: leaving a sleep state alone can multiply a small GPU's."""
SPIN_PERCENT = 90
IN_USE_MIB = 512
"""A GPU that holds less than this has no rank on it."""
COMPILERS = frozenset({"cc1", "cc1plus", "cicc", "clang", "clang++", "cudafe++", "lto1", "nvlink", "ptxas", "rustc"})


class Usage(NamedTuple):
    """One process's totals since it began."""

    name: str = ""
    age: float = float("inf")
    cpu: float = 0
    reaped_cpu: float = 0
    """Seconds used by the children that it has collected."""
    faults: int = 0
    rss: int = 0
    disk: int = 0
    """Bytes to and from storage."""
    copied: int = 0
    """Bytes through `read` and `write`, which alone count the page cache and some network file systems."""
    calls: int = 0


class Gpu(NamedTuple):
    """None is a value that the driver does not report."""

    use: float | None = None
    bus: float | None = None
    memory: float | None = None
    power: float | None = None
    clock: float | None = None
    temperature: float | None = None


class Sample(NamedTuple):
    time: float
    processes: Mapping[int, Usage]
    gpus: Mapping[str, Gpu]
    logged: int = 0
    """The size of the processes' own logs."""
    asked: float = float("-inf")
    """Until when the server was last answering a request of ours."""


class Activity(NamedTuple):
    """When each sign was last seen, on the samples' clock."""

    work: float | None = None
    work_kind: str = ""
    busy: float | None = None
    lowest_power: Mapping[str, float] = {}
    spinning_since: float | None = None
    """Since when every GPU in use has been busy without moving data."""
    gpus_in_use: bool = False

    def ages(self, now: float) -> dict[str, object]:
        work, busy, spin = (
            None if then is None else round(now - then, 2) for then in (self.work, self.busy, self.spinning_since)
        )
        return {"work": work, "work_kind": self.work_kind, "busy": busy, "spinning": spin, "gpus": self.gpus_in_use}


def advance(activity: Activity, before: Sample, after: Sample) -> Activity:
    seconds = after.time - before.time
    if seconds <= 0:
        return activity
    lowest = dict(activity.lowest_power)
    for name, gpu in (*before.gpus.items(), *after.gpus.items()):
        if gpu.power is not None:
            lowest[name] = min(gpu.power, lowest.get(name, gpu.power))
    gains = [_gain(before.processes.get(pid), usage, seconds) for pid, usage in after.processes.items()]
    kind = _gpu_work(after.gpus, lowest) or _child_work(gains, _ended_cpu(before, after), seconds)
    if after.asked >= before.time:  # A hung server still reads and writes hundreds of kilobytes to answer `/metrics`.
        gains = []
    kind = kind or _disk_work(gains, max(0, after.logged - before.logged), seconds) or _memory_work(gains, seconds)
    in_use = [gpu for gpu in after.gpus.values() if gpu.use or gpu.memory is None or gpu.memory >= IN_USE_MIB]
    spins = bool(in_use) and all((gpu.use or 0) >= SPIN_PERCENT for gpu in in_use) and not _gpu_work(after.gpus, lowest)
    since = (activity.spinning_since or after.time) if spins else None
    activity = activity._replace(lowest_power=lowest, spinning_since=since, gpus_in_use=bool(in_use))
    if kind:
        return activity._replace(work=after.time, work_kind=kind, busy=after.time)
    busy = any(gain.cpu >= BUSY_CORES * seconds for gain in gains) or any(gpu.use for gpu in after.gpus.values())
    return activity._replace(busy=after.time if busy else activity.busy)


def any_spins(activity: Activity, gpus: Mapping[str, Gpu]) -> bool:
    lowest = {name: activity.lowest_power.get(name, gpu.power or 0) for name, gpu in gpus.items()}
    return any((gpu.use or 0) >= SPIN_PERCENT and not _gpu_work({name: gpu}, lowest) for name, gpu in gpus.items())


def cores(before: Sample, after: Sample) -> float:
    """How many cores the processes used between two samples."""
    seconds = after.time - before.time
    gains = [_gain(before.processes.get(pid), usage, seconds) for pid, usage in after.processes.items()]
    reaped = max(0, sum(gain.reaped_cpu for gain in gains) - _ended_cpu(before, after))
    return (sum(gain.cpu for gain in gains) + reaped) / seconds


def _gain(old: Usage | None, new: Usage, seconds: float) -> Usage:
    if old is None or new.age < old.age:  # An old process that has only now joined the engine brings no history.
        return new if new.age <= seconds + NEWBORN_SECONDS else Usage(new.name, new.age)
    return Usage(
        new.name,
        new.age,
        new.cpu - old.cpu,
        new.reaped_cpu - old.reaped_cpu,
        new.faults - old.faults,
        new.rss - old.rss,
        new.disk - old.disk,
        new.copied - old.copied,
        new.calls - old.calls,
    )


def _ended_cpu(before: Sample, after: Sample) -> float:
    """What was already counted of the processes that have ended, and now shows again in their parents."""
    return sum(usage.cpu + usage.reaped_cpu for pid, usage in before.processes.items() if pid not in after.processes)


def _gpu_work(gpus: Mapping[str, Gpu], lowest: Mapping[str, float]) -> str:
    for name, gpu in gpus.items():
        if gpu.bus:
            return "GPU memory traffic"
        # A GPU that shares the host's memory has no bus of its own to measure, so a zero there says nothing.
        unmeasured = gpu.bus is None or gpu.memory is None
        if unmeasured and gpu.power is not None and gpu.use != 0:
            floor = lowest[name]
            if gpu.power >= max(floor * POWER_FACTOR, floor + POWER_WATTS):
                return "GPU power draw"
    return ""


def _child_work(gains: list[Usage], ended: float, seconds: float) -> str:
    enough = WORKING_CORES * seconds
    if sum(gain.cpu for gain in gains if gain.name in COMPILERS) >= enough:
        return "compiling"
    newborn = sum(gain.cpu for gain in gains if gain.age <= NEWBORN_SECONDS)
    reaped = max(0, sum(gain.reaped_cpu for gain in gains) - ended)
    return "new processes" if newborn + reaped >= enough else ""


def _disk_work(gains: list[Usage], logged: int, seconds: float) -> str:
    moved = sum(max(gain.disk, gain.copied if gain.copied >= gain.calls * BULK_BYTES_PER_CALL else 0) for gain in gains)
    # Twice, since the kernel counts whole pages, and again each time that one is written back and dirtied.
    return "reading or writing files" if moved - 2 * logged >= DISK_BYTES_PER_SECOND * seconds else ""


def _memory_work(gains: list[Usage], seconds: float) -> str:
    for gain in gains:
        pages = max(gain.faults, gain.rss // PAGE_BYTES)  # A huge page is one fault.
        if gain.cpu >= WORKING_CORES * seconds and pages >= NEW_PAGES_PER_SECOND * seconds:
            return "computing in new memory"
    return ""
