"""How a soak's latency and throughput changed from its beginning to its end."""

from __future__ import annotations

from array import array
from bisect import bisect_left
from collections.abc import Sequence

_SLICES = 20
_WARM_UP = 0.1
_FEWEST = 4
"""Slices after the warm-up. With fewer there is no drift to report."""


class Drift:
    """Its clock runs only while a round is measured, and stands while the next round's prompts are written."""

    def __init__(self, duration: float) -> None:
        self._duration = duration
        self._offset = 0.0
        self._round_ends: list[float] = []
        self._firsts, self._ends, self._latencies, self._tokens = array("d"), array("d"), array("f"), array("f")

    def begin_round(self, now: float, elapsed: float) -> None:
        self._offset = now - elapsed
        if elapsed:
            self._round_ends.append(elapsed)

    def add(self, start: float, first: float, end: float, tokens: int) -> None:
        self._firsts.append(first - self._offset)
        self._ends.append(end - self._offset)
        self._latencies.append(end - start)
        self._tokens.append(tokens)

    def summary(self, elapsed: float) -> dict[str, object]:
        edges = self._edges(min(elapsed, self._duration))
        latencies: list[list[float]] = [[] for _ in edges[1:]]
        tokens = [0.0] * len(latencies)
        for first, end, latency, count in zip(self._firsts, self._ends, self._latencies, self._tokens):
            last = max(bisect_left(edges, end) - 1, 0)
            if last < len(latencies):
                latencies[last].append(latency * 1000)
            # A reply's tokens are spread over the time in which they came.
            for at in range(max(bisect_left(edges, first) - 1, 0), min(last + 1, len(tokens))):
                inside = min(end, edges[at + 1]) - max(first, edges[at])
                tokens[at] += count * inside / (end - first) if end > first else count
        medians = [_median(one) if one else None for one in latencies]
        rates = [count / (end - start) for count, start, end in zip(tokens, edges, edges[1:])]
        warm = max(1, round(_WARM_UP * len(rates)))
        slices = [
            {
                "start_s": edges[at],
                "end_s": edges[at + 1],
                "warm_up": at < warm,
                "completed": len(latencies[at]),
                "median_e2el_ms": medians[at],
                "output_throughput": rates[at],
            }
            for at in range(len(rates))
        ]
        latency_drift = _change([one for one in medians[warm:] if one is not None])
        # Slices in which no request ended show the rhythm of the load, and not the state of the server.
        throughput_drift = None if latency_drift is None else _change(rates[warm:])
        return {"drift_latency": latency_drift, "drift_throughput": throughput_drift, "slices": slices}

    def _edges(self, end: float) -> list[float]:
        """Whole rounds are alike in their lengths and arrivals, so they make the slices if there are enough."""
        rounds = self._round_ends
        if len(rounds) > _FEWEST:
            count = min(len(rounds), _SLICES)
            return [0.0, *(rounds[len(rounds) * (at + 1) // count - 1] for at in range(count))]
        return [end * at / _SLICES for at in range(_SLICES + 1)] if end > 0 else [0.0]


def _change(values: Sequence[float]) -> float | None:
    """Compare the medians of the first and the last quarter, which one odd slice hardly moves."""
    if len(values) < _FEWEST:
        return None
    quarter = max(2, -(-len(values) // 4))
    before = _median(values[:quarter])
    return _median(values[-quarter:]) / before - 1 if before else None


def _median(values: Sequence[float]) -> float:
    """The module `statistics` would add a megabyte to every bench."""
    ordered, middle = sorted(values), len(values) // 2
    return (ordered[middle] + ordered[~middle]) / 2
