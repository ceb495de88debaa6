"""Student's t distribution, which the standard library lacks."""

import math
from functools import cache


def _beta_fraction(a: float, b: float, x: float) -> float:
    """The continued fraction of the incomplete beta function, by Lentz's method."""
    c, d = 1.0, 1 / (1 - (a + b) * x / (a + 1))
    value = d
    for m in range(1, 300):
        even = m * (b - m) * x / ((a + 2 * m - 1) * (a + 2 * m))
        odd = -(a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1))
        for term in (even, odd):
            d, c = 1 / (1 + term * d), 1 + term / c
            value *= c * d
        if abs(c * d - 1) < 1e-12:
            break
    return value


def both_tails(t: float, freedom: float) -> float:
    a, b, x = freedom / 2, 0.5, freedom / (freedom + t * t)
    front = math.exp(math.lgamma(a + b) - math.lgamma(a) - math.lgamma(b)) * math.pow(x, a) * math.pow(1 - x, b)
    if x < (a + 1) / (a + b + 2):
        return front * _beta_fraction(a, b, x) / a
    return 1 - front * _beta_fraction(b, a, 1 - x) / b


@cache
def critical_value(alpha: float, freedom: float) -> float:
    """The t that is exceeded, in either direction, with probability `alpha`."""
    low, high = 1e-3, 1e9
    for _ in range(36):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if both_tails(middle, freedom) > alpha else (low, middle)
    return high
