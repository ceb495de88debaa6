"""How often `matrix compare` fails a run that is like its baseline, and how often it misses a slowdown.

python -m benchmarks.false_alarms [--trials N] [--runs N] [--keep DIR]
"""

import argparse
import itertools
import json
import math
import os
import random
import tempfile
from pathlib import Path

from orchestrator.verdict.compare import compare_runs
from orchestrator.verdict.compare.change import change_of
from orchestrator.verdict.compare.thresholds import DEFAULTS
from tests.support.runs import paced_run
from tests.support.user import User

# Cells, repeats, noise between repeats, drift between runs, share of repeats that are 30 % slower.
SCENARIOS = [
    (6, 1, 0.03, 0, 0),
    (6, 1, 0.10, 0, 0),
    (6, 1, 0.20, 0, 0),
    (1, 3, 0.01, 0, 0),
    (6, 3, 0.01, 0, 0),
    (6, 2, 0.03, 0, 0),
    (6, 3, 0.03, 0, 0),
    (6, 5, 0.03, 0, 0),
    (6, 3, 0.10, 0, 0),
    (6, 10, 0.10, 0, 0),
    (6, 3, 0.30, 0, 0),
    (50, 3, 0.03, 0, 0),
    (6, 3, 0.01, 0, 0.1),
    (6, 3, 0.01, 0.01, 0),
    (6, 3, 0.01, 0.03, 0),
    (6, 3, 0.03, 0.10, 0),
]
SLOWDOWNS = (0.15, 0.5, 1.5, 3.6)


def failing_share(trials: int, scenario: tuple[int, int, float, float, float], slowdown: float = 0) -> float:
    """Metrics are independent and log-normal. A slowdown is in one cell, and only that cell can catch it."""
    cells, repeats, noise, drift, outliers = scenario
    chance = random.Random(0)

    def sample(metric: str, cost: float) -> list[float]:
        costs = (cost + chance.gauss(0, noise) + math.log(1.3) * (chance.random() < outliers) for _ in range(repeats))
        return [200 * math.exp(one if metric.endswith("_ms") else -one) for one in costs]

    def fails() -> bool:
        before, after = chance.gauss(0, drift), chance.gauss(0, drift)
        for _, (metric, limit) in itertools.product(range(1 if slowdown else cells), DEFAULTS.items()):
            a, b = sample(metric, before), sample(metric, after + math.log1p(slowdown))
            if change_of(metric, a, b, limit, cells * len(DEFAULTS)).finding == "worse":
                return True
        return False

    return sum(fails() for _ in range(trials)) / trials


def real_runs(count: int, folder: Path) -> None:
    """Runs that `folder` already has are kept, so a long measurement can be made in parts."""
    user = User(folder)

    def runs(slowdown: float, many: int) -> list[Path]:
        names = [f"x{slowdown}-{n}" for n in range(many)]
        return [folder / name if (folder / name).exists() else paced_run(user, name, slowdown) for name in names]

    try:
        like = runs(1, count)
        pairs = {"like": list(itertools.permutations(like, 2))}
        for slowdown in (1.15, 4.6):
            pairs[f"{slowdown}-fold"] = list(itertools.product(like, runs(slowdown, max(1, count // 4))))
    finally:
        user.clean_up()
    for name, some in pairs.items():
        failed = sum(compare_runs(a, b).regressed for a, b in some)
        once = sum(_first_tries_fail(a, b) for a, b in some)
        print(f"against {name} runs: {failed} of {len(some)} pairs failed, and {once} by their first tries alone")


def _first_tries_fail(*runs: Path) -> bool:
    a, b = (json.loads((run / "cells/base/1/bench.json").read_text()) for run in runs)
    return any(change_of(key, [a[key]], [b[key]], limit, 0).finding == "worse" for key, limit in DEFAULTS.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000, help="simulated comparisons in each scenario")
    parser.add_argument("--runs", type=int, default=20, help="real runs of the fake engine")
    parser.add_argument("--keep", type=Path, help="a folder in which the real runs stay")
    arguments = parser.parse_args()
    if arguments.trials:
        missed = "".join(f" Missed at {1 + slowdown:g}× |" for slowdown in SLOWDOWNS)
        print(f"| Cells | Repeats | Noise | Drift | Outliers | False alarms |{missed}\n" + "|---" * 10 + "|")
        for scenario in SCENARIOS:
            rates = [failing_share(arguments.trials, scenario)]
            rates += [1 - failing_share(arguments.trials, scenario, slowdown) for slowdown in SLOWDOWNS]
            row = [*map(str, scenario[:2]), *(f"{one:.0%}" for one in scenario[2:]), *(f"{one:.1%}" for one in rates)]
            print("| " + " | ".join(row).replace("%", " %") + " |", flush=True)
    if arguments.runs:
        with tempfile.TemporaryDirectory() as folder:
            real_runs(arguments.runs, (arguments.keep or Path(folder)).absolute())
        print(f"load average: {os.getloadavg()[1]:.1f} on {os.cpu_count()} cores")


if __name__ == "__main__":
    main()
