"""Wait for a server to answer, or to show that it will not."""

import time

from orchestrator.cluster.signs import Signs
from orchestrator.cluster.unrunnable import ending_of
from orchestrator.cluster.watch import Watcher
from orchestrator.spec.settings import Timeouts
from orchestrator.store.evidence import Ending

# Seconds without a sign of work after which a start has failed.
_WHEN_BLOCKED = 60.0
_WHEN_IDLE = 120.0
_WHEN_SPINNING = 600.0


def stuck_start(signs: Signs, timeouts: Timeouts) -> str | None:
    """Why the start will not end, if it will not."""
    quiet = signs.logged_nothing_new_for()
    idle = min(quiet, signs.idle_for())
    if signs.compiling(quiet, float("inf")):
        quiet = idle
    if timeouts.startup_stall:
        stuck = quiet > timeouts.startup_stall
    else:
        stuck = quiet > _WHEN_SPINNING or idle > _WHEN_IDLE or (signs.blocker is not None and idle > _WHEN_BLOCKED)
    if not stuck:
        return None
    return f"the start made no progress for {quiet:.0f} s" + (f", waiting at: {signs.blocker}" if signs.blocker else "")


def await_server(watcher: Watcher, timeouts: Timeouts, label: str) -> Ending | None:
    """None once `/health` answers 200."""
    began, cluster = time.monotonic(), watcher.cluster
    limit = min(timeouts.startup, timeouts.cell or timeouts.startup)
    watcher.signs, watcher.stall = Signs(), timeouts.startup_stall
    while True:
        sight = watcher.look()
        waited = time.monotonic() - began
        if sight.jobs[cluster.head.name]["serve"]["ready"]:
            sight = watcher.look(wait=0, verify=True)  # The other nodes were asked before the head answered.
            return ending_of(watcher, sight.exits()) if sight.exits() else None
        if exits := sight.exits():
            return ending_of(watcher, exits)
        if reason := stuck_start(watcher.signs, timeouts):
            return Ending("stall", reason)
        if waited > limit:
            waiting = f", waiting at: {watcher.signs.blocker}" if watcher.signs.blocker else ""
            return Ending("timeout", f"/health did not answer within {limit:g} s{waiting}")
        cluster.progress.status(f"{label}: starting the server, {waited:.0f} s  {watcher.last_line}")
