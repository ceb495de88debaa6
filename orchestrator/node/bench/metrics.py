"""The figures of `vllm bench serve`, gathered in memory that does not grow with the number of tokens."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from operator import mul


class Distribution:
    """Durations, counted per microsecond."""

    def __init__(self) -> None:
        self._counts: Counter[int] = Counter()

    def add(self, seconds: float, times: int = 1) -> None:
        if times:
            self._counts[round(seconds * 1e6)] += times

    def add_gaps(self, moments: Sequence[float]) -> None:
        self._counts.update([round((after - before) * 1e6) for before, after in zip(moments, moments[1:])])

    def tally(self, limit: float) -> tuple[int, int, float]:
        """Return the number of durations, the number of those above `limit` seconds, and their sum in seconds."""
        counts, micros = self._counts, limit * 1e6
        over = sum(count for value, count in counts.items() if value > micros)
        return sum(counts.values()), over, sum(map(mul, counts, counts.values())) / 1e6

    def summary(self, name: str, percentiles: Sequence[float]) -> dict[str, float]:
        """Return the mean, median, population deviation and linearly interpolated percentiles in ms; 0 when empty."""
        counts = self._counts or {0: 1}
        values = sorted(counts)
        ranks = list(accumulate(counts[value] for value in values))
        size = ranks[-1]

        def percentile(percent: float) -> float:
            rank = (size - 1) * percent / 100
            below, above = (values[bisect_right(ranks, min(r, size - 1))] for r in (int(rank), int(rank) + 1))
            return below + (above - below) * (rank - int(rank))

        mean = sum(value * count for value, count in counts.items()) / size
        variance = sum((value - mean) ** 2 * count for value, count in counts.items()) / size
        figures = {"mean": mean, "median": percentile(50), "std": math.sqrt(variance)}
        figures.update({f"p{int(p) if p == int(p) else p}": percentile(p) for p in percentiles})
        return {f"{figure}_{name}_ms": value / 1000 for figure, value in figures.items()}


class Metrics:
    """Totals and latencies of the successful requests."""

    def __init__(self) -> None:
        self.origin: float | None = None  # when the first request was sent
        self.limits: dict[str, float] = {}  # in ms, that a request must meet to count as good
        self.completed = self._good = self._input_tokens = self._output_tokens = 0
        self.latencies = {name: Distribution() for name in ("ttft", "tpot", "itl", "e2el")}
        self._chunks_by_second: Counter[int] = Counter()
        self._requests_by_second: Counter[int] = Counter()

    def add(self, start: float, times: Sequence[float], counts: Sequence[int], prompt: int, output: int) -> None:
        """Add a request whose chunks came `counts[i]` together at `times[i]`, with these token counts."""
        self.completed += 1
        self._input_tokens += prompt
        self._output_tokens += output
        latencies, origin = self.latencies, self.origin or 0.0
        own = {"ttft": times[0] - start, "e2el": times[-1] - start}
        if output > 1:
            own["tpot"] = (times[-1] - times[0]) / (output - 1)
        for name, seconds in own.items():
            latencies[name].add(seconds)
        self._good += all(own.get(name, 0.0) <= limit / 1000 for name, limit in self.limits.items())
        latencies["itl"].add_gaps(times)
        latencies["itl"].add(0.0, sum(counts) - len(counts))
        for time, count in zip(times, counts):
            self._chunks_by_second[int(time - origin)] += count
        self._requests_by_second.update(range(int(start - origin), int(times[-1] - origin) + 1))

    def summary(self, duration: float, failed: int, percentiles: Sequence[float]) -> dict[str, float | None]:
        def rate(amount: int) -> float:
            return amount / duration if duration > 0 else 0.0

        result = {
            "duration": duration,
            "completed": self.completed,
            "failed": failed,
            "total_input_tokens": self._input_tokens,
            "total_output_tokens": self._output_tokens,
            "request_throughput": rate(self.completed),
            "request_goodput": rate(self._good) if self.limits else None,
            "output_throughput": rate(self._output_tokens),
            "total_token_throughput": rate(self._input_tokens + self._output_tokens),
            # As upstream, both peaks are over whole seconds: a request counts in each second that it touches.
            "max_output_tokens_per_s": float(max(self._chunks_by_second.values(), default=0)),
            "max_concurrent_requests": max(self._requests_by_second.values(), default=0),
            "rtfx": 0.0,
        }
        for name, distribution in self.latencies.items():
            result.update(distribution.summary(name, percentiles))
        return result
