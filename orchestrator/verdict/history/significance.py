"""How likely it is that two stretches of runs differ as they do by chance."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import cache
from statistics import fmean

from orchestrator.verdict.compare.student import both_tails

_EXACT_BELOW = 20
_SPARES_AN_OUTLIER = 8


def by_ranks(a: Sequence[float], b: Sequence[float]) -> float:
    """Return the two-sided p of the Mann-Whitney test, which holds for noise of any shape."""
    ordered, pairs = sorted(a), len(a) * len(b)
    above = sum(bisect_left(ordered, value) + bisect_right(ordered, value) for value in b) / 2
    crossed = min(above, pairs - above)
    z = (pairs / 2 - crossed) / math.sqrt(pairs * (len(a) + len(b) + 1) / 12)
    fewer, more = sorted((len(a), len(b)))
    if z < 2 or fewer >= _EXACT_BELOW:  # Far out, the normal curve overstates p.
        return math.erfc(z / math.sqrt(2))
    return 2 * _orders(fewer, more, math.ceil(crossed)) / math.comb(fewer + more, fewer)


@cache
def _orders(fewer: int, more: int, crossed: int) -> int:
    """Count the orders with at most that many crossed pairs, from the Gaussian binomial coefficient."""
    counts = [1] + [0] * crossed
    for n in range(1, fewer + 1):
        for at in range(crossed, more + n - 1, -1):
            counts[at] -= counts[at - more - n]
        for at in range(n, crossed + 1):
            counts[at] += counts[at - n]
    return sum(counts)


def by_gap(a: Sequence[float], b: Sequence[float], least_noise: float, spare: bool) -> float:
    """Return the p of a t test on the gap between the sides' nearest values, in place of that between their means.

    Ranks cannot prove a step from a few runs, however large it is. With `spare`, one outlier of `a` is set aside.
    """
    if spare and len(a) >= _SPARES_AN_OUTLIER:
        middle = fmean(a)
        a = sorted(a, key=lambda value: abs(value - middle))[:-1]
    if (gap := max(min(b) - max(a), min(a) - max(b))) <= 0:
        return 1.0
    freedom = len(a) + len(b) - 2
    squares = sum((value - mean) ** 2 for side in (a, b) for mean in [fmean(side)] for value in side)
    noise = max(math.sqrt(squares / freedom), least_noise)
    return both_tails(gap / noise / math.sqrt(1 / len(a) + 1 / len(b)), freedom)
