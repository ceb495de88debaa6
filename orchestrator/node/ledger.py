"""A record of a node's processes, by which they can be ended after its supervisor has died."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterable

from . import shared_memory
from .processes import Process, marker, read_proc, table, terminate, with_descendants

LEDGER = "processes.json"
LABEL = "ORCHESTRATOR_NODE"
"""This variable of a supervisor and of its log writer holds enough of the node's record to stand in for it."""
_LAST_WORDS = 10.0


def _boot() -> str:
    return read_proc("sys", "kernel/random/boot_id").decode().strip()


def write_ledger(folder: str, processes: Iterable[Process]) -> None:
    """Record what runs, for `reap`."""
    path = os.path.join(folder, LEDGER)
    with open(path + ".new", "w") as file:
        json.dump({"boot": _boot(), "processes": [[process.pid, process.started] for process in processes]}, file)
    os.replace(path + ".new", path)


def reap(folder: str, grace: float) -> int:
    """End all that a node started, without its supervisor and even without its folder. Print what would not end."""
    known: set[tuple[int, int]] = set()
    with contextlib.suppress(OSError, ValueError), open(os.path.join(folder, LEDGER)) as file:
        ledger = json.load(file)
        known = {(pid, started) for pid, started in ledger["processes"] if ledger["boot"] == _boot()}
    prefix, at_first = os.path.basename(folder) + "/", table().values()
    commands = {one: _command(one.pid, folder) for one in at_first}
    writers = {(one.pid, one.started) for one, command in commands.items() if command == b"write-logs"}
    pipes = {pipe for pid, _ in writers for pipe in _pipes(pid)}
    known.update(
        (one.pid, one.started)
        for one, command in commands.items()
        if command == b"daemon" or (pipes and _link(one.pid, "1") in pipes)
    )

    def find() -> list[Process]:
        processes = table()
        sure = [
            one for one in processes.values() if (one.pid, one.started) in known or marker(one.pid).startswith(prefix)
        ]
        # Each job has a session of its own, so all who share one with a process of ours are ours.
        sessions = {one.session for one in sure} - {0, 1, os.getsid(0)}
        roots = [one.pid for one in processes.values() if one.session in sessions] + [one.pid for one in sure]
        found = [one for one in with_descendants(roots, processes) if one.pid != os.getpid()]
        known.update((one.pid, one.started) for one in found)
        return [one for one in found if (one.pid, one.started) not in writers]

    segments = shared_memory.mapped_by(find())
    left = terminate(find, grace)
    if writers:  # It ends by itself once it has masked the jobs' last words.
        left += terminate(lambda: [one for one in table().values() if (one.pid, one.started) in writers], _LAST_WORDS)
    shared_memory.remove_unused(segments)
    print("\n".join(left))
    return 1 if left else 0


def _command(pid: int, folder: str) -> bytes | None:
    """Return the command that a process of this node's own program runs. The folder holds the cluster's random id."""
    argv = read_proc(pid, "cmdline").split(b"\0")[:-1]
    return argv[-1] if argv[-2:-1] == [os.fsencode(os.path.join(folder, "node"))] else None


def _pipes(pid: int) -> list[str]:
    """Return the pipes that a log writer reads. A job that has overwritten its environment still writes to one."""
    with contextlib.suppress(OSError):
        links = [_link(pid, name) for name in os.listdir(f"/proc/{pid}/fd") if int(name) > 2]
        return [link for link in links if link.startswith("pipe:")]
    return []


def _link(pid: int, descriptor: str) -> str:
    try:
        return os.readlink(f"/proc/{pid}/fd/{descriptor}")
    except OSError:
        return ""
