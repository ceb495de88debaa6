"""Wait for a server to answer, or to show that it will not."""

import time

from orchestrator.cluster.watch import Watcher
from orchestrator.spec.settings import Timeouts
from orchestrator.store.evidence import Ending

DEFAULT_STARTUP = 3600.0


def await_server(watcher: Watcher, timeouts: Timeouts, label: str) -> Ending | None:
    """None once `/health` answers 200."""
    began, cluster = time.monotonic(), watcher.cluster
    limit = min(timeouts.startup or DEFAULT_STARTUP, timeouts.cell or DEFAULT_STARTUP * 1000)
    while True:
        sight = watcher.look()
        waited = time.monotonic() - began
        if exits := sight.exits():
            return Ending("exit", exits=exits)
        if sight.jobs[cluster.head.name]["serve"]["ready"]:
            exits = watcher.look(wait=0).exits()  # The other nodes were asked before the head answered.
            return Ending("exit", exits=exits) if exits else None
        if waited > limit:
            return Ending("timeout", f"/health did not answer within {limit:g} s")
        cluster.progress.status(f"{label}: starting the server, {waited:.0f} s  {watcher.last_line}")
