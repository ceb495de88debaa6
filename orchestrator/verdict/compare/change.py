"""How one metric of one cell changed, and whether the repeats bear it out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from orchestrator.verdict.compare.student import critical_value
from orchestrator.verdict.compare.thresholds import Threshold

ALPHA = 0.10
"""The chance that any interval of a whole comparison misses its true value. Half of it is on the side that fails."""
GROSS = 2.0
"""The factor that needs no interval, which few or noisy repeats cannot give."""
_GROSS_AT_BEST = 1.5
_WIDEST = 10.0

Finding = Literal["worse", "better", "same", "unclear", "too_few_repeats"]


@dataclass(frozen=True)
class Change:
    metric: str
    a: float
    b: float
    percent: float
    interval: tuple[float, float] | None
    threshold: float
    finding: Finding
    gross: bool = False
    """Whether the finding rests on the size of the change, and not on the interval."""


def change_of(metric: str, a: Sequence[float], b: Sequence[float], threshold: Threshold, family: int) -> Change:
    """Judge the ratio of geometric means, with Bonferroni's correction for `family` intervals."""
    logs = [[math.log(value) for value in side] for side in (a, b)]
    before, after = map(fmean, logs)
    old, new, percent = math.exp(before), math.exp(after), _percent(after - before)
    sign = 1 if metric.endswith("_ms") else -1
    limit = max(threshold.percent, 100 * threshold.floor / old)
    finding: Finding = "too_few_repeats"
    interval = None
    if min(len(a), len(b)) > 1:
        margin = _margin(logs, ALPHA / family)
        interval = _percent(after - before - margin), _percent(after - before + margin)
        least_harm, most_harm = sorted(sign * end for end in interval)
        finding = "unclear" if most_harm > limit else "same"
        finding = "worse" if least_harm > limit else "better" if most_harm < -limit else finding
    gross = False
    if finding not in ("worse", "better") and abs(percent) > limit and abs(new - old) > threshold.gross_floor:
        first, second = ([sign * value for value in side] for side in logs)
        if gross := _is_grossly_above(second, first) or _is_grossly_above(first, second):
            finding = "worse" if sign * percent > 0 else "better"
    return Change(metric, old, new, percent, interval, threshold.percent, finding, gross)


def _is_grossly_above(costs: list[float], others: list[float]) -> bool:
    """Noise mostly adds time, so the best repeats must differ too. One bad repeat is then not enough."""
    return fmean(costs) - fmean(others) >= math.log(GROSS) - 1e-9 and min(costs) - min(others) >= math.log(
        _GROSS_AT_BEST
    )


def _percent(log_ratio: float) -> float:
    return 100 * math.expm1(min(log_ratio, 700))


def _margin(sides: list[list[float]], alpha: float) -> float:
    """Return half the width of the t interval for the difference of two means."""
    errors = []
    for side in sides:
        mean = fmean(side)
        errors.append(sum((value - mean) ** 2 for value in side) / (len(side) - 1) / len(side))
    if not (total := sum(errors)):
        return 0.0
    freedom = 1 / sum((error / total) ** 2 / (len(side) - 1) for error, side in zip(errors, sides, strict=True))
    if len(sides[0]) == len(sides[1]):
        # With equal counts Student's interval bears unequal variances, and Welch's is needlessly wide.
        freedom = 2 * len(sides[0]) - 2
    return min(_WIDEST, critical_value(alpha, round(freedom, 1)) * math.sqrt(total))
