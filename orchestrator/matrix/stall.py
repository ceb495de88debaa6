"""When silence is a hang. Pure: it sees only the load generator's report and the signs of work."""

from dataclasses import dataclass
from typing import Any

from orchestrator.cluster.signs import Signs
from orchestrator.spec.settings import Bench, Timeouts

PROVEN = 20.0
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
        if any(bench.command or bench.flags or bench.dataset for bench in (self.bench, other)):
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

    def judge(self, progress: dict[str, Any], signs: Signs, preempted: bool = False) -> str | None:
        """Why this is a hang, if it is one."""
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
        if idle > limit:
            stuck = (
                f"request {min(one['index'] for one in quietest)} is stuck"
                if quietest
                else f"the server stopped {'tokenizing' if progress['phase'] == 'prepare' else 'answering'}"
            )
            if idle > self.timeouts.work:
                return f"{stuck}: no token for {idle:.0f} s, though {signs.kind} showed work"
            patient = not (proven or self.timeouts.stall) and idle < UNPROVEN_AND_BUSY and signs.idle_for() < UNPROVEN
            if signs.quiet_for(idle) > floor and not patient:
                return f"{stuck}: no token and no sign of work for {min(idle, signs.quiet_for(idle)):.0f} s"
            return None
        # While other requests move, as when one data-parallel rank of several is stuck. A queued request is silent
        # too, but is not overtaken by later ones; a preempted one may wait for as long as memory is short.
        for one in quietest if not preempted and idle < limit / MARGIN else ():
            longest = progress["max_gap_s"] if one["chunks"] else progress["max_ttft_s"]
            stands_out = one["overtaken"] or (one["chunks"] and progress["completed"])
            if (
                stands_out
                and one["silent_s"] > max(limit, MARGIN * longest)
                and not signs.compiling(one["silent_s"], floor)
            ):
                return f"request {one['index']} is stuck: no token for {one['silent_s']:.0f} s, while others are served"
        return None
