"""How one metric of one cell changed, and whether the repeats bear it out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from orchestrator.verdict.compare.student import critical_value
from orchestrator.verdict.compare.thresholds import Threshold

ALPHA = 0.05
"""The chance that any interval of a whole comparison misses its true value."""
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


def change_of(metric: str, a: Sequence[float], b: Sequence[float], threshold: Threshold, family: int) -> Change:
    """Welch's interval for the ratio of geometric means, with Bonferroni's correction for `family` intervals."""
    logs = [[math.log(value) for value in side] for side in (a, b)]
    before, after = map(fmean, logs)
    old, new, percent = math.exp(before), math.exp(after), _percent(after - before)
    if min(len(a), len(b)) < 2:
        return Change(metric, old, new, percent, None, threshold.percent, "too_few_repeats")
    margin = _margin(logs, ALPHA / family)
    interval = _percent(after - before - margin), _percent(after - before + margin)
    sign = 1 if metric.endswith("_ms") else -1
    least_harm, most_harm = sorted(sign * end for end in interval)
    floor = 100 * threshold.floor / old
    limit = max(threshold.percent, floor)
    finding: Finding = "unclear" if most_harm > limit else "same"
    if sign * percent > limit and least_harm > floor:
        finding = "worse"
    elif sign * percent < -limit and most_harm < -floor:
        finding = "better"
    return Change(metric, old, new, percent, interval, threshold.percent, finding)


def _percent(log_ratio: float) -> float:
    return 100 * math.expm1(log_ratio)


def _margin(sides: list[list[float]], alpha: float) -> float:
    errors = []
    for side in sides:
        mean = fmean(side)
        errors.append(sum((value - mean) ** 2 for value in side) / (len(side) - 1) / len(side))
    if not (total := sum(errors)):
        return 0.0
    freedom = 1 / sum((error / total) ** 2 / (len(side) - 1) for error, side in zip(errors, sides, strict=True))
    return min(_WIDEST, critical_value(alpha, round(freedom, 1)) * math.sqrt(total))
