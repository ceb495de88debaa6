"""The rule for a start that will never end."""

from orchestrator.serving.liveness.activity import ActivityTracker
from orchestrator.spec.settings import Timeouts

# Seconds without a sign of work after which a start has failed.
_WHEN_BLOCKED = 60.0
_WHEN_IDLE = 120.0
_WHEN_SPINNING = 600.0


def stuck_start(activity: ActivityTracker, timeouts: Timeouts) -> str | None:
    """Return why the start will not end, if it will not."""
    quiet = activity.logged_nothing_new_for()
    idle = min(quiet, activity.idle_for())
    if activity.compiling(quiet, float("inf")):
        quiet = idle
    if timeouts.startup_stall:
        stuck = quiet > timeouts.startup_stall
    else:
        stuck = quiet > _WHEN_SPINNING or idle > _WHEN_IDLE or (activity.blocker is not None and idle > _WHEN_BLOCKED)
    if not stuck:
        return None
    return f"the start made no progress for {quiet:.0f} s" + (
        f", waiting at: {activity.blocker}" if activity.blocker else ""
    )
