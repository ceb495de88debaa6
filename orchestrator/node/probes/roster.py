"""Remember a server's processes for as long as it runs, and notice those that end or are stopped.

A server may wait minutes for a worker that has died, or go on answering without it, so the death itself is reported.
"""

from __future__ import annotations

import threading
import time
from typing import NamedTuple

from .. import processes
from ..jobs import Jobs
from . import engine

_STOPPED_SECONDS = 3.0


class _Entry(NamedTuple):
    name: str
    vital: bool
    """Whether its title is that of a worker, or of a part of the engine that nothing restarts."""
    ranked: bool


class Roster:
    """The processes of one server on this node."""

    def __init__(self, jobs: Jobs) -> None:
        self._jobs = jobs
        self._lock = threading.Lock()
        self._serving = False
        self._entries: dict[tuple[int, int], _Entry] = {}
        self._ended: list[_Entry] = []
        self._stopped: dict[tuple[int, str], float] = {}

    def update(self, serving: bool = False) -> None:
        """Look at the processes now. With `serving` the server is known to be ready, so its helpers are noted too."""
        with self._lock:
            table = processes.table()
            for pid, started in list(self._entries):
                if pid not in table or table[pid].started != started:
                    self._ended.append(self._entries.pop((pid, started)))
            family = engine.family(self._jobs, table)
            titles = {one.pid: processes.title(one.pid) for one in family}
            now, stopped = time.monotonic(), {}
            for one in family:
                entry = _describe(titles[one.pid], titles.get(one.parent, ""))
                if entry.name and (replica := engine.replica_of(self._jobs, one, table)):
                    entry = entry._replace(name=f"{entry.name} of {replica}")
                if entry.vital or (serving and entry.name and one.pid not in self._jobs.leaders()):
                    known = self._entries.get((one.pid, one.started))
                    self._entries[one.pid, one.started] = known if known and known.vital and not entry.vital else entry
                if one.state == "T":
                    stopped[one.pid, entry.name] = self._stopped.get((one.pid, entry.name), now)
            self._stopped = stopped
            if serving and not self._serving:
                # Processes come and go during a start. Only a rank that nothing has replaced is a loss.
                present = {entry.name for entry in self._entries.values()}
                self._ended = [one for one in self._ended if one.vital and one.ranked and one.name not in present]
                self._serving = True

    def report(self) -> dict[str, list[str]]:
        """Return the names of the workers that have ended, of the other processes that have, and of stopped ones."""
        ended, now = list(self._ended) if self._serving else [], time.monotonic()
        return {
            "lost": [one.name for one in ended if one.vital],
            "departed": [one.name for one in ended if not one.vital],
            "stopped": [name for (_, name), since in self._stopped.items() if now - since >= _STOPPED_SECONDS],
        }


def _describe(title: str, parent: str) -> _Entry:
    role, rank = engine.identify(title)
    # A fork keeps the title that its parent had at the time.
    vital = role in ("worker", "engine") and not parent.startswith(title)
    return _Entry(title.split()[0] if vital else " ".join(title.split())[:80], vital, rank is not None)
