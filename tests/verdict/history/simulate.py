"""Seeded histories of four cells with four correlated metrics each, and what the step detector makes of them."""

import math
from random import Random

from orchestrator.verdict.history.steps import steps_in

SIGNS = {"output_throughput": -1, "median_tpot_ms": 1, "median_ttft_ms": 1, "p99_ttft_ms": 1}
PLANTED = [(0, "output_throughput"), (0, "median_tpot_ms")]


def history(seed, noise, steps=(), runs=30, cells=4, rough=False):
    """`steps` are (run, share) pairs that slow cell 0's decoding.

    Of the noise's variance, 30 % is the night's, 50 % the cell's and 20 % the metric's own. `rough` gives it the tails
    of Student's t with 3 degrees, slows 3 % of the benches by 20 to 100 %, and loses 10 % of them.
    """
    random = Random(seed)

    def draw():
        return random.gauss(0, 1) / (math.sqrt(random.gammavariate(1.5, 2)) if rough else 1)

    series = {(cell, metric): {} for cell in range(cells) for metric in SIGNS}
    for run in range(runs):
        night = draw()
        for cell in range(cells):
            shared = noise * (0.3**0.5 * night + 0.5**0.5 * draw())
            if rough and random.random() < 0.03:
                shared += math.log(random.uniform(1.2, 2))
            if rough and random.random() < 0.1:
                continue
            for metric, sign in SIGNS.items():
                level = math.prod(1 + sign * share for at, share in steps if run >= at and (cell, metric) in PLANTED)
                series[cell, metric][run] = 100 * level * math.exp(sign * shared + noise * 0.2**0.5 * draw())
    return series


def false_alarm(seed, noise, **shape):
    return any(steps_in(history(seed, noise, **shape)).values())


def planted(seed, noise, share, **shape):
    """Whether a step at one of runs 8 to 22 is found, at its very run, and within the runs that `bisect` is given."""
    at = Random(-seed).randint(8, 22)
    series = history(seed, noise, [(at, share)], **shape)
    at = min(run for run in series[PLANTED[0]] if run >= at)
    steps = steps_in(series)
    found = [step for key in PLANTED for step in steps[key]]
    covered = [step.surely_before < at <= step.surely_after for step in found]
    return bool(found), bool(found) and all(step.run == at for step in found), bool(found) and all(covered)
