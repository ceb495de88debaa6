"""Signs that a server which gives no answer is still working.

`/health`, the running-requests gauge and CPU or GPU use all stay normal in a hang, so none of them is one.
"""

import re
import time
from collections.abc import Callable
from typing import Any

_WAITING = re.compile(
    r"\bwait|\bretry|heartbeat|keep-?alive|timed? ?out|pending|no available|throughput: |\"GET /|/health|/metrics",
    re.I,
)
_BLOCKED = re.compile(
    r"placement group|No available node types|rendezvous|socket has (failed|timed out)|failed to connect|"
    r"waiting for .*(rank|node|peer|engine|worker|front-?end|handshake)",
    re.I,
)
_STEP = re.compile(r"compil|captur|load|tun(e|ing)|warm|build|jit|prefill|profil|quantiz|convert|\d%", re.I)
_LONG_JOB = re.compile(r"compil|captur|tun(e|ing)|\bjit|\bbuilding", re.I)
_STAMP = re.compile(r"\d\d:\d\d:\d\d[.,\d]*")
_NUMBER = re.compile(r"[0-9a-f-]*\d[0-9a-f-]*")
_REMEMBERED = 20_000


class Signs:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._worked = self._busy = clock()
        self._announced = float("-inf")
        self._seen: set[int] = set()
        self.kind = "the start"
        """What the latest sign was."""
        self.blocker: str | None = None
        """The latest line since then that says what the server waits for."""

    def note(self, kind: str, ago: float = 0) -> None:
        if (moment := self._clock() - ago) > self._worked:
            self._worked, self.kind, self.blocker = moment, kind, None

    def note_activity(self, activity: dict[str, Any]) -> None:
        """From a node's sampler: disk traffic, compilers, new memory, GPU memory traffic."""
        if activity.get("work") is not None:
            self.note(activity["work_kind"], activity["work"])
        if activity.get("busy") is not None:
            self._busy = max(self._busy, self._clock() - activity["busy"])

    def note_log(self, data: bytes) -> None:
        """A line counts if it is of a new kind, or a further step of loading or compiling. A repeated one does not."""
        for line in re.split(r"[\r\n]+", data[-16384:].decode(errors="replace"))[-64:]:
            line = line[:400]
            if _BLOCKED.search(line):
                self.blocker = line.strip()
            elif line.strip() and not _WAITING.search(line):
                key = hash(_STAMP.sub("", line) if _STEP.search(line) else _NUMBER.sub("", line))
                if _LONG_JOB.search(line):
                    self._announced = self._clock()
                if key not in self._seen:
                    self._seen = self._seen if len(self._seen) < _REMEMBERED else set()
                    self._seen.add(key)
                    self.note("its log")

    def quiet_for(self, stalled_for: float = 0) -> float:
        """Seconds since the last sign. If the log has announced a compile during this stall, CPU use is one too."""
        return self.idle_for() if self.compiling(stalled_for, float("inf")) else self._clock() - self._worked

    def compiling(self, stalled_for: float, within: float) -> bool:
        """Whether the log announced a compile during this stall, and the server has worked `within` seconds."""
        return self._announced >= self._clock() - stalled_for - 1 and self.idle_for() < within

    def idle_for(self) -> float:
        """Seconds since it used a CPU or a GPU at all."""
        return self._clock() - max(self._worked, self._busy)
