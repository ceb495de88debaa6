"""Where a series of measurements moved to another level and stayed there. Pure."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from statistics import median
from typing import TypeVar

from orchestrator.verdict.history.significance import by_gap, by_ranks

ALPHA = 0.02
"""The chance of a false step anywhere in a history. It is divided among all runs of all series."""
SHORTEST = 3
"""The runs that make a level. Fewer are outliers."""
SMALLEST = 0.02
_LEAST_NOISE = 0.005
_WORTH_A_TEST = 3.0
_OUTLYING = 4.0
_PLAUSIBLE = 3.0
"""How far the log-likelihood of a step's place may lie below that of the best place."""

Key = TypeVar("Key")
Series = Mapping[int, float]
"""By the run's number, in order. A run without a figure has no entry."""


@dataclass(frozen=True)
class Step:
    run: int
    """The first run at the new level."""
    previous: int
    before: float
    after: float
    """The medians of the two levels."""
    surely_before: int
    surely_after: int
    """Noise may blur the place. It lies between these two runs."""


def steps_in(history: Mapping[Key, Series]) -> dict[Key, list[Step]]:
    tests = sum(len(series) for series in history.values() if len(series) >= 2 * SHORTEST)
    found = {key: _Levels(series, ALPHA / tests) for key, series in history.items() if len(series) >= 2 * SHORTEST}
    places = {key: levels.places() for key, levels in found.items()}
    # One cause moves several metrics and cells, and together they place it better than each does alone.
    support: defaultdict[int, float] = defaultdict(float)
    for place in (place for some in places.values() for place in some):
        for run, doubt in place.items():
            support[run] += _PLAUSIBLE - doubt
    return {key: found[key].steps(places[key], support) if key in found else [] for key in history}


class _Levels:
    def __init__(self, series: Series, alpha: float) -> None:
        self.runs, self.values = list(series), list(series.values())
        typical = median(map(abs, self.values)) or max(map(abs, self.values)) or 1
        relative = min(self.values) > 0
        self.x = [math.log(value) if relative else value / typical for value in self.values]
        # Whole numbers, such as a concurrency, can be equal for days and then differ by one.
        rounding = 0.3 / typical * all(float(value).is_integer() for value in self.values)
        self.least_noise = max(_LEAST_NOISE, rounding)
        self.noise = max(self.least_noise, 1.05 * median(abs(b - a) for a, b in pairwise(self.x)))
        self.edges = [0, *self._candidates(), len(self.x)]
        self._prune(alpha)

    def _candidates(self) -> list[int]:
        """Seeded binary segmentation of the running median: the best cut of windows of every scale, strongest first."""
        x, count = self.x, len(self.x)
        smooth = [sorted(three)[1] for three in zip(x, x[1:], x[2:], strict=False)]
        sums = [0.0, *accumulate([smooth[0], *smooth, smooth[-1]])]
        best = []
        for low, high in _windows(count):
            base, width = sums[low], high - low
            mean = (sums[high] - base) / width
            score, cut = max(
                ((sums[low + n] - base - n * mean) ** 2 / (n * (width - n)), low + n)
                for n in range(SHORTEST, width - SHORTEST + 1)
            )
            if score * width > (_WORTH_A_TEST * self.noise) ** 2:
                best.append((score * width, cut, low, high))
        cuts: list[int] = []
        for _, cut, low, high in sorted(best, reverse=True):
            if not any(low < other < high for other in cuts):
                cuts.append(cut)
        return sorted(cuts)

    def _prune(self, alpha: float) -> None:
        """Drop the weakest cut until each stands against the levels on both its sides."""
        edges = self.edges
        known: dict[tuple[int, ...], float] = {}
        moved = range(1, len(edges) - 1)
        while len(edges) > 2:
            for n in moved:
                doubts = self._doubts(*edges[n - 1 : n + 2])
                edges[n] = min(doubts, key=doubts.__getitem__)
            spans = list(zip(edges, edges[1:], edges[2:], strict=False))
            known |= {span: self._chance(*span) for span in spans if span not in known}
            chance, weakest = max((known[span], n) for n, span in enumerate(spans, 1))
            if chance <= alpha:
                return
            del edges[weakest]
            moved = range(max(1, weakest - 1), min(weakest + 1, len(edges) - 1))

    def _chance(self, low: int, cut: int, high: int) -> float:
        a, b, latest = self.x[low:cut], self.x[cut:high], high == len(self.x)
        if abs(median(b) - median(a)) < SMALLEST:
            return 1.0
        # Three bad nights in a row happen somewhere in a long history, but seldom just at one of its ends.
        brief = (low > 0 and len(a) == SHORTEST) or (not latest and len(b) == SHORTEST)
        ranks = by_ranks(self._without_outliers(a), self._without_outliers(b))
        return min(ranks, 1.0 if brief else by_gap(a, b, self.least_noise, spare=latest))

    def _without_outliers(self, level: list[float]) -> list[float]:
        """Set aside up to a fifth of a level. Two outliers could otherwise hide a step of any size."""
        middle = median(level)
        nearest, kept = sorted(level, key=lambda value: abs(value - middle)), len(level) - len(level) // 5
        return nearest[:kept] + [value for value in nearest[kept:] if abs(value - middle) < _OUTLYING * self.noise]

    def _doubts(self, low: int, cut: int, high: int) -> dict[int, float]:
        """For each place of the cut, how much less likely it is than the best, under Student's t with 4 degrees."""
        old, new, width = median(self.x[low:cut]), median(self.x[cut:high]), 4 * self.noise**2
        ratios = ((width + (value - old) ** 2) / (width + (value - new) ** 2) for value in self.x[low:high])
        costs = [0.0, *accumulate(2.5 * math.log(ratio) for ratio in ratios)][SHORTEST:-SHORTEST]
        least = min(costs)
        return {place: cost - least for place, cost in enumerate(costs, low + SHORTEST)}

    def places(self) -> list[dict[int, float]]:
        """For each step, the runs at which it may have come, with the doubt of each."""
        spans = zip(self.edges, self.edges[1:], self.edges[2:], strict=False)
        return [{self.runs[n]: one for n, one in self._doubts(*span).items() if one < _PLAUSIBLE} for span in spans]

    def steps(self, places: Sequence[Mapping[int, float]], support: Mapping[int, float]) -> list[Step]:
        runs, levels = self.runs, [median(self.values[low:high]) for low, high in pairwise(self.edges)]
        found: list[Step] = []
        for place, (before, after) in zip(places, pairwise(levels), strict=True):
            later = [run for run in place if not found or run > found[-1].run]
            run = max(later or place, key=support.__getitem__)
            previous, surely_before = (runs[runs.index(one) - 1] for one in (run, min(place)))
            found.append(Step(run, previous, before, after, surely_before, max(place)))
        return found


def _windows(count: int) -> Iterator[tuple[int, int]]:
    width = count
    while width >= 2 * SHORTEST:
        for low in (*range(0, count - width, width // 2), count - width):
            yield low, low + width
        width //= 2
