"""While a request is silent, ask the server about it, and keep the stacks of each long silence."""

import re
import time

from orchestrator.hosts.fanout import fan_out
from orchestrator.node.bench.records import LoadProgress
from orchestrator.serving.capture import take_stacks
from orchestrator.serving.liveness.stall import PROVEN, STALL
from orchestrator.serving.server import Server
from orchestrator.store.records import Ending, Stall

_INTERVAL = 2.0
_STALLS_WITH_STACKS = 3
_COUNTER = re.compile(
    r"(?m)^(?:vllm|sglang):(prompt_tokens_total|generation_tokens_total|num_preemptions_total)(?:\{.*\})? (\S+)"
)


class Inquiry:
    """The server may know that it is dead, or count tokens that it has not sent."""

    def __init__(self, server: Server) -> None:
        self.preempted = False
        self._server = server
        self._next = 0.0
        self._counters: dict[str, float] = {}
        self._stall: Stall | None = None

    def finds_it_dead(self, progress: LoadProgress) -> bool:
        silent = max((one["silent_s"] for one in progress["quietest"]), default=0)
        if silent < _INTERVAL or time.monotonic() < self._next:
            return False
        replies = fan_out(("/health", "/metrics"), lambda path: self._server.get(path, 0.5)).unwrap()
        self._next = time.monotonic() + _INTERVAL
        counters: dict[str, float] = {}
        for name, value in _COUNTER.findall(replies["/metrics"].text):
            counters[name] = counters.get(name, 0) + float(value)
        if counters and self._counters and counters != self._counters:
            self._server.activity.note("its token counters")
        self._counters = counters if progress["idle_s"] >= _INTERVAL else {}
        self.preempted = self.preempted or counters.get("num_preemptions_total", 0) > 0
        return replies["/health"].status == 503

    def follow_silence(self, seconds: float, request: int | None) -> None:
        """Announce each long silence, and keep its length and stacks in the evidence."""
        server, cell = self._server, self._server.cell
        if seconds <= STALL:
            self._stall = None
            return
        if self._stall is None:
            self._stall = Stall(request=request, seconds=0, stacks=None)
            server.evidence.stalls.append(self._stall)
            if (number := len(server.evidence.stalls)) <= _STALLS_WITH_STACKS:
                server.cluster.progress.say(f"{cell.id}: no token for {seconds:.0f} s. Taking stacks, and waiting on.")
                name = f"stalls/{number}"
                if take_stacks(server.cluster, server.logs, server.folder, name, cell.settings.timeouts.capture):
                    self._stall.stacks = f"{name}/stacks.txt"
        self._stall.seconds = round(seconds, 1)

    def forget_silence(self) -> None:
        """Drop the silence that has turned out to be the hang, which the server did not come back from."""
        if self._stall:
            self._server.evidence.stalls.pop()

    def after_the_last_request(self) -> Ending:
        """Ask the server once more. One that died at the end of the bench has crashed, whatever the requests say."""
        began, patience = time.monotonic(), (self._server.cell.settings.timeouts.stall or PROVEN) - STALL
        status, text = self._server.get("/health", limit=STALL)
        if text == "timed out" and patience > 0:
            self.follow_silence(time.monotonic() - began, None)
            status, text = self._server.get("/health", limit=patience)
            self.follow_silence(time.monotonic() - began, None) if status else self.forget_silence()
        if status == 200:
            return Ending(kind="finished")
        detail = f"after the last request, /health gave: {status or text}"
        return Ending(kind="stall" if (status or text) == "timed out" else "unhealthy", detail=detail)
