"""Read what processes and the host have used from /proc."""

from __future__ import annotations

import contextlib
import os
import re
import stat
import time
from collections.abc import Iterable

from ..processes import Process, read_proc
from .activity import Usage

TICKS = os.sysconf("SC_CLK_TCK")
_PAGE = os.sysconf("SC_PAGE_SIZE")


def of(family: Iterable[Process]) -> dict[int, Usage]:
    uptime = time.clock_gettime(time.CLOCK_BOOTTIME)
    found = {}
    for process in family:
        head, _, tail = read_proc(process.pid, "stat").rpartition(b")")
        if not (fields := tail.split()):
            continue
        io = {name: int(value) for name, value in re.findall(rb"(\w+): (\d+)", read_proc(process.pid, "io"))}
        found[process.pid] = Usage(
            name=head.partition(b"(")[2].decode(errors="replace"),
            age=uptime - process.started / TICKS,
            cpu=(int(fields[11]) + int(fields[12])) / TICKS,
            reaped_cpu=(int(fields[13]) + int(fields[14])) / TICKS,
            faults=int(fields[7]) + int(fields[9]),
            rss=int(fields[21]) * _PAGE,
            disk=max(io.get(b"read_bytes", 0), int(fields[9]) * _PAGE) + io.get(b"write_bytes", 0),
            copied=io.get(b"rchar", 0) + io.get(b"wchar", 0),
            calls=io.get(b"syscr", 0) + io.get(b"syscw", 0),
        )
    return found


def logged(family: Iterable[Process]) -> int:
    """The size of the files that these processes have as standard output and error."""
    sizes = {}
    for process in family:
        for descriptor in (1, 2):
            with contextlib.suppress(OSError):
                if stat.S_ISREG((status := os.stat(f"/proc/{process.pid}/fd/{descriptor}")).st_mode):
                    sizes[status.st_dev, status.st_ino] = status.st_size
    return sum(sizes.values())


def available_memory() -> int | None:
    with contextlib.suppress(OSError), open("/proc/meminfo") as file:
        if found := re.search(r"MemAvailable:\s+(\d+)", file.read()):
            return int(found[1]) << 10
    return None
