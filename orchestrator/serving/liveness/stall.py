"""When silence is a hang. Pure: it sees only the load generator's report and the signs of work."""

from dataclasses import dataclass

from orchestrator.node.bench.records import LoadProgress, OpenRequest
from orchestrator.serving.liveness.activity import ActivityTracker
from orchestrator.spec.bench import Bench
from orchestrator.spec.settings import Timeouts

STALL = 20.0
"""Seconds of silence after which stacks are taken, and after which evidence that settles it makes a hang."""
PROVEN = 60.0
"""Seconds of silence that are a hang once the server has answered requests like these."""
UNPROVEN = 120.0
UNPROVEN_AND_BUSY = 600.0
MARGIN = 3.0
"""Times the longest wait that this server has recently come back from."""


@dataclass(frozen=True)
class Served:
    """A bench that the server has passed."""

    bench: Bench
    longest_silence: float

    def covers(self, other: Bench) -> bool:
        """A longer prompt or a larger batch may need a longer prefill, or a kernel that is not compiled yet."""
        if any(one.command or one.flags or one.shape or one.dataset_name != "random" for one in (self.bench, other)):
            return self.bench == other  # Their sizes are not known here.

        def size(bench: Bench) -> tuple[int, int]:
            batch = min(bench.max_concurrency or bench.num_prompts, bench.num_prompts)
            return bench.random_input_len + bench.random_prefix_len, batch

        return all(done >= asked for done, asked in zip(size(self.bench), size(other), strict=True))


@dataclass(frozen=True)
class StallRule:
    bench: Bench
    timeouts: Timeouts
    history: tuple[Served, ...] = ()

    def judge(self, progress: LoadProgress, activity: ActivityTracker, preempted: bool = False) -> str | None:
        """Return why this is a hang, if it is one."""
        like = [served for served in self.history if served.covers(self.bench)]
        proven = bool(progress["completed"] or (like and progress["phase"] != "prepare"))
        usual = (
            progress["longest_silence_s"]
            if progress["completed"]
            else max([progress["longest_silence_s"], *(one.longest_silence for one in like)])
        )
        floor = self.timeouts.stall or (PROVEN if proven else UNPROVEN)
        limit = self.timeouts.stall or max(floor, MARGIN * usual)
        idle, quietest = progress["idle_s"], progress["quietest"]
        stuck = (
            f"request {min(one['index'] for one in quietest)} is stuck"
            if quietest
            else f"the server stopped {'tokenizing' if progress['phase'] == 'prepare' else 'answering'}"
        )
        if not self.timeouts.stall and idle > STALL and (proof := _proof(activity, idle, proven)):
            return f"{stuck}: no token for {idle:.0f} s, and {proof}"
        if idle > min(limit, self.timeouts.work):
            if idle > self.timeouts.work:
                worked = f", though {activity.kind} showed work" if activity.quiet_for(idle) < idle else ""
                return f"{stuck}: no token for {idle:.0f} s{worked}"
            patient = (
                not (proven or self.timeouts.stall) and idle < UNPROVEN_AND_BUSY and activity.idle_for() < UNPROVEN
            )
            if activity.quiet_for(idle) > floor and not patient:
                return f"{stuck}: no token and no sign of work for {min(idle, activity.quiet_for(idle)):.0f} s"
            return None
        # While other requests move, as when one data-parallel rank of several is stuck. A queued request is silent
        # too, but is not overtaken by later ones; a preempted one may wait for as long as memory is short.
        for one in quietest if not preempted and idle < limit / MARGIN else ():
            longest = progress["max_gap_s"] if one["chunks"] else progress["max_ttft_s"]
            patience = STALL if activity.stopped and not self.timeouts.stall else max(limit, MARGIN * longest)
            if (
                stands_out(one, progress)
                and one["silent_s"] > patience
                and not activity.compiling(one["silent_s"], floor)
            ):
                return f"request {one['index']} is stuck: no token for {one['silent_s']:.0f} s, while others are served"
        return None


def stands_out(request: OpenRequest, progress: LoadProgress) -> bool:
    """Return whether a silent request is not merely queued: it has begun, or later ones have overtaken it."""
    return bool(request["overtaken"] or (request["chunks"] and progress["completed"]))


def silence_of(progress: LoadProgress) -> tuple[float, int | None]:
    """Return the seconds for which the server has owed a token, and the request that has waited longest."""
    quietest, idle = progress["quietest"], progress["idle_s"]
    waits = [(one["silent_s"], one["index"]) for one in quietest if stands_out(one, progress)]
    return max([(idle, quietest[0]["index"] if quietest else None), *waits], key=lambda wait: wait[0])


def _proof(activity: ActivityTracker, idle: float, proven: bool) -> str | None:
    """Return the evidence that the server will not come back, if there is any."""
    if activity.quiet_for(idle) <= STALL / 2:
        return None
    if activity.stopped:
        return "a process of the server is stopped"
    # Before a first answer, the other ranks may spin in a collective while one compiles in silence.
    return "the GPU only spins" if proven and activity.spinning > STALL / 2 else None
