"""A record of a node's processes, by which they can be ended after its supervisor has died."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterable

from . import shared_memory
from .processes import Process, marker, read_proc, table, terminate, with_descendants

LEDGER = "processes.json"


def _boot() -> str:
    return read_proc("sys", "kernel/random/boot_id").decode().strip()


def write_ledger(folder: str, processes: Iterable[Process]) -> None:
    """Record what runs, for `reap`."""
    path = os.path.join(folder, LEDGER)
    with open(path + ".new", "w") as file:
        json.dump({"boot": _boot(), "processes": [[process.pid, process.started] for process in processes]}, file)
    os.replace(path + ".new", path)


def reap(folder: str, grace: float) -> int:
    """End all that a node started, without its supervisor. Prints what would not end."""
    known: set[tuple[int, int]] = set()
    with contextlib.suppress(OSError, ValueError), open(os.path.join(folder, LEDGER)) as file:
        ledger = json.load(file)
        known = {(pid, started) for pid, started in ledger["processes"] if ledger["boot"] == _boot()}
    prefix = os.path.basename(folder) + "/"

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
        return found

    segments = shared_memory.mapped_by(find())
    left = terminate(find, grace)
    shared_memory.remove_unused(segments)
    print("\n".join(left))
    return 1 if left else 0
