"""Which step to try next, and what the results so far say. Pure."""

from collections import Counter
from itertools import groupby
from typing import Literal

from orchestrator.investigate.chance import MOST_PASSES, likelihood

Result = Literal["good", "bad", "skip"]
_MARGIN = 0.1
"""The posterior is an average over all rates. This keeps the stated confidence for a rate of one half too."""


class Bisection:
    """Step 0 should be good, and the last step is bad.

    A failure is certain and a pass is not. So the search halves as if every pass were true, and then repeats the last
    good step alone: if that one is good, so are all before it. If it fails after all, the search goes on below it.
    """

    def __init__(self, steps: int, confidence: float) -> None:
        self.wanted = confidence
        self.bad = steps - 1
        self.passes: Counter[int] = Counter()
        self.skipped: set[int] = set()
        self._failures = 0

    def record(self, step: int, result: Result) -> None:
        if result == "good":
            self.passes[step] += 1
        elif result == "bad":
            self.bad, self._failures = min(self.bad, step), self._failures + 1
        else:
            self.skipped.add(step)

    @property
    def good(self) -> int:
        """The last step below the first bad one that has passed, or -1."""
        return max((step for step in self.passes if step < self.bad and step not in self.skipped), default=-1)

    @property
    def suspects(self) -> range:
        return range(self.good + 1, self.bad + 1)

    @property
    def confidence(self) -> float:
        """That the first bad step is among the suspects."""
        return max(0, 1 - self._doubt(self._failures, self.passes) / _MARGIN)

    def _doubt(self, failures: int, passes: Counter[int]) -> float:
        """Each step's chance to be the first bad one rests on how many passes would then have been luck."""
        lucky, weights = sum(count for step, count in passes.items() if step > self.bad), []
        for step in range(self.bad, -1, -1):
            lucky += passes[step]
            weights.append(likelihood(failures, lucky))
        return sum(weights[len(self.suspects) :]) / sum(weights)

    def next(self) -> int | None:
        good = self.good
        if good < 0:
            return None if self.bad == 0 or 0 in self.skipped else 0
        between = range(good + 1, self.bad)
        gaps = [list(steps) for skipped, steps in groupby(between, self.skipped.__contains__) if not skipped]
        if gaps:
            widest = max(gaps, key=len)
            return widest[len(widest) // 2]
        if self.confidence >= self.wanted or max(self.passes[good], self._failures) >= MOST_PASSES:
            return None
        if self.bad in self.skipped or self.passes[self.bad] >= MOST_PASSES:
            return good  # That failure may never come again.
        # While few failures are known, one more can say more than another pass.
        after_a_failure = self._doubt(self._failures + 1, self.passes)
        return self.bad if after_a_failure < self._doubt(self._failures, self.passes + Counter([good])) else good
