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
    if math.isinf(spec.request_rate) or not count:
        return [0.0] * count
    if math.isinf(spec.burstiness):
        return [(i + 1) / spec.request_rate for i in range(count)]
    random = Random(f"arrivals {spec.seed}")
    times = list(accumulate(random.gammavariate(spec.burstiness, 1.0) for _ in range(count)))
    return [time / (times[-1] or 1.0) * count / spec.request_rate for time in times]


def most_requests(spec: Spec) -> int:
    """Return how many requests are measured at most, or 0 if only the server's speed bounds a soak."""
    if not spec.duration:
        return spec.num_prompts
    last = arrivals(spec)[-1]
    return math.ceil(spec.duration / last) * spec.num_prompts if last else 0
