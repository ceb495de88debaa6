"""Find and end our own processes. A process is known by its pid and start time, never by its name."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

MARKER = "ORCHESTRATOR_JOB"
"""In every job's environment, as `<node folder's name>/<job>`."""
_KILL_PATIENCE = 20.0


class Process(NamedTuple):
    pid: int
    parent: int
    session: int
    started: int
    state: str


def table() -> dict[int, Process]:
    """Every live process."""
    found = {}
    for entry in os.listdir("/proc"):
        if entry.isdigit() and (fields := read_proc(int(entry), "stat").rpartition(b")")[2].split()):
            # A zombie whose other threads still run holds its GPU and ports like a live process.
            if fields[0] in (b"Z", b"X") and int(fields[17]) <= 1:
                continue
            found[int(entry)] = Process(int(entry), int(fields[1]), int(fields[3]), int(fields[19]), fields[0].decode())
    return found


def read_proc(pid: int | str, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb") as file:
            return file.read()
    except OSError:
        return b""


def title(pid: int) -> str:
    return (read_proc(pid, "cmdline") or read_proc(pid, "comm")).replace(b"\0", b" ").decode(errors="replace").strip()


def state(pid: int) -> str:
    """The kernel's letter, or nothing for a process that is gone."""
    return read_proc(pid, "stat").rpartition(b")")[2][1:2].decode()


def wchan(pid: int) -> str:
    """The kernel function that a process sleeps in, if the kernel tells."""
    name = read_proc(pid, "wchan").decode(errors="replace").strip()
    return "" if name == "0" else name


def depth(pid: int, family: dict[int, Process]) -> int:
    """How many of its ancestors are in `family`."""
    count = 0
    while (pid := family[pid].parent) in family and count < len(family):
        count += 1
    return count


def marker(pid: int) -> str:
    """Empty for a process that set its title, as vLLM's and Ray's do: that overwrites the environment."""
    found = re.search(b"(?:^|\0)" + MARKER.encode() + b"=([^\0]*)", read_proc(pid, "environ"))
    return found[1].decode(errors="replace") if found else ""


def with_descendants(roots: Iterable[int], processes: dict[int, Process]) -> list[Process]:
    children: dict[int, list[int]] = {}
    for process in processes.values():
        children.setdefault(process.parent, []).append(process.pid)
    found: dict[int, Process] = {}
    pending = list(roots)
    while pending:
        pid = pending.pop()
        if pid in processes and pid not in found:
            found[pid] = processes[pid]
            pending += children.get(pid, [])
    return list(found.values())


def send(processes: Iterable[Process], number: int) -> None:
    for process in processes:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(process.pid, number)


def terminate(find: Callable[[], list[Process]], grace: float) -> list[str]:
    """SIGTERM, then SIGKILL after `grace` seconds. Returns what still runs, such as a process stuck in a driver."""
    alive = find()
    send(alive, signal.SIGTERM)
    send(alive, signal.SIGCONT)
    began, pause = time.monotonic(), 0.002
    while alive and (waited := time.monotonic() - began) < grace + _KILL_PATIENCE:
        if waited >= grace:
            send(alive, signal.SIGKILL)
        time.sleep(pause)
        pause = min(pause * 2, 0.05)
        alive = find()
    return [f"{process.pid} ({title(process.pid)[:60]}, state {process.state})" for process in alive]
