"""The lengths and arrival times of requests. They depend on the seed alone, so that cells are comparable."""

from __future__ import annotations

import math
from itertools import accumulate
from random import Random

from .spec import Spec


def lengths(spec: Spec, phase: str, count: int) -> list[tuple[int, int]]:
    """Return each request's prompt length, shared prefix included, and output length."""
    random = Random(f"lengths {spec.seed} {phase}")

    def around(length: int) -> int:
        low, high = length * (1 - spec.random_range_ratio), length * (1 + spec.random_range_ratio)
        return random.randint(max(math.floor(low), min(length, 1)), math.ceil(high))

    return [
        (max(spec.random_prefix_len + around(spec.random_input_len), 1), around(spec.random_output_len))
        for _ in range(count)
    ]


def arrivals(spec: Spec) -> list[float]:
    """Return each request's release time in seconds: gamma-distributed gaps, scaled to end at N / rate."""
    count = spec.num_prompts
    if spec.ramp_up_strategy:
        return _ramp(spec)
    if math.isinf(spec.request_rate) or not count:
        return [0.0] * count
    if math.isinf(spec.burstiness):
        return [(i + 1) / spec.request_rate for i in range(count)]
    random = Random(f"arrivals {spec.seed}")
    times = list(accumulate(random.gammavariate(spec.burstiness, 1.0) for _ in range(count)))
    return [time / (times[-1] or 1.0) * count / spec.request_rate for time in times]


def _ramp(spec: Spec) -> list[float]:
    """The rate goes from its start to its end with the request's number."""
    random, low, high = Random(f"arrivals {spec.seed}"), spec.ramp_up_start_rps, spec.ramp_up_end_rps

    def gap(number: int) -> float:
        done = number / max(spec.num_prompts - 1, 1)
        rate: float = low + (high - low) * done if spec.ramp_up_strategy == "linear" else low * (high / low) ** done
        return (1 if math.isinf(spec.burstiness) else random.gammavariate(spec.burstiness, 1 / spec.burstiness)) / rate

    return list(accumulate(map(gap, range(spec.num_prompts))))


def most_requests(spec: Spec, last: float) -> int:
    """Return how many requests are measured at most, or 0 if only the server's speed bounds a soak.

    `last` is the time before which a round cannot end.
    """
    if not spec.duration:
        return spec.num_prompts
    return math.ceil(spec.duration / last) * spec.num_prompts if last else 0
