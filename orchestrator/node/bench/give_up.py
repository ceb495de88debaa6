"""Whether a latency limit can no longer be met, however fast the remaining requests are."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence

from .metrics import Metrics
from .reply import Reply

_METRIC = re.compile(r"(mean|median|p\d+(?:\.\d+)?)_(ttft|tpot|itl|e2el)_ms")
_BOOKENDS = 2
"""The chunks that open and close a reply, which have gaps as tokens do."""


class Limits:
    """Upper limits in ms, by the names of bench.json. Other metrics can always recover, and are ignored."""

    def __init__(self, limits: Mapping[str, float]) -> None:
        found = ((_METRIC.fullmatch(name), ms) for name, ms in limits.items())
        self._limits = [(name[0], name[1], name[2], ms / 1000) for name, ms in found if name]
        self._requests = self._longest = 0

    def expect(self, requests: int, longest: int) -> None:
        """Say how many requests are measured at most, and the most tokens that one may get. With 0, none is missed."""
        self._requests, self._longest = requests, longest

    def missed(self, metrics: Metrics, open_replies: Sequence[Reply], now: float) -> str | None:
        """Return the first metric that is certain to end above its limit."""
        if not self._requests:
            return None
        for name, statistic, latency, limit in self._limits:
            size, over, total = metrics.latencies[latency].tally(limit)
            for seconds in _at_least(latency, open_replies, now):
                over += seconds > limit
                total += seconds
            left = self._requests - metrics.completed
            size += left * (self._longest + _BOOKENDS - 1 if latency == "itl" else 1)
            if statistic == "mean":
                lost = total > limit * size
            else:
                percent = 50.0 if statistic == "median" else float(statistic[1:])
                lost = over >= max(size - math.floor((size - 1) * percent / 100), 1)
            if lost:
                return name
        return None


def _at_least(latency: str, replies: Sequence[Reply], now: float) -> Iterable[float]:
    """Yield a lower bound for each value that the open requests have begun to add."""
    for reply in replies:
        times, end = reply.times, reply.last if reply.finish_reason or reply.done else now
        if latency == "ttft":
            yield (times[0] if times else now) - reply.start
        elif latency == "e2el":
            yield end - reply.start
        elif latency == "itl":
            yield from (after - before for before, after in zip(times, times[1:]))
        elif times and reply.limit and reply.limit > 1:
            yield (end - times[0]) / (reply.limit - 1)
