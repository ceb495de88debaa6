"""How often `matrix compare` fails a run that is like its baseline, and how often it catches a 15 % slowdown.

python -m benchmarks.false_alarms [--trials N] [--runs N]
"""

import argparse
import itertools
import math
import random
import tempfile
from collections import Counter
from pathlib import Path

from orchestrator.verdict.compare import compare_runs
from orchestrator.verdict.compare.change import change_of
from orchestrator.verdict.compare.thresholds import DEFAULTS
from tests.report.support import paced_run
from tests.user import User

# Cells, repeats, noise between repeats, drift between runs, share of repeats that are 30 % slower.
SCENARIOS = [
    (1, 3, 0.01, 0, 0),
    (6, 3, 0.01, 0, 0),
    (6, 2, 0.03, 0, 0),
    (6, 3, 0.03, 0, 0),
    (6, 5, 0.03, 0, 0),
    (6, 3, 0.10, 0, 0),
    (6, 10, 0.10, 0, 0),
    (50, 3, 0.03, 0, 0),
    (6, 3, 0.01, 0, 0.1),
    (6, 3, 0.01, 0.01, 0),
    (6, 3, 0.01, 0.03, 0),
]


def failing_share(trials: int, scenario: tuple[int, int, float, float, float], slowdown: float = 0) -> float:
    """Metrics are independent and log-normal. Only the first cell of the second run has the slowdown."""
    cells, repeats, noise, drift, outliers = scenario
    chance = random.Random(0)

    def sample(metric: str, cost: float) -> list[float]:
        costs = (cost + chance.gauss(0, noise) + math.log(1.3) * (chance.random() < outliers) for _ in range(repeats))
        return [200 * math.exp(one if metric.endswith("_ms") else -one) for one in costs]

    def fails() -> bool:
        before, after = chance.gauss(0, drift), chance.gauss(0, drift)
        for cell, (metric, limit) in itertools.product(range(cells), DEFAULTS.items()):
            a, b = sample(metric, before), sample(metric, after + math.log1p(slowdown) * (cell == 0))
            if change_of(metric, a, b, limit, cells * len(DEFAULTS)).finding == "worse":
                return True
        return False

    return sum(fails() for _ in range(trials)) / trials


def real_runs(count: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        user = User(Path(folder))
        try:
            like = [paced_run(user, f"like-{n}", 1.0) for n in range(count)]
            slow = [paced_run(user, f"slow-{n}", 1.15) for n in range(max(1, count // 4))]
        finally:
            user.clean_up()
        for name, pairs in (("like", itertools.permutations(like, 2)), ("slowed", itertools.product(like, slow))):
            found = [compare_runs(a, b) for a, b in pairs]
            failed = [one.regressed for one in found]
            changes = (change for one in found for cell in one.cells for change in cell.changes)
            metrics = Counter(change.metric for change in changes if change.finding == "worse")
            print(f"{count} real runs against {name} runs: {sum(failed)} of {len(failed)} ordered pairs failed")
            print(f"  by metric: {dict(metrics)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000, help="simulated comparisons in each scenario")
    parser.add_argument("--runs", type=int, default=20, help="real runs of the fake engine")
    arguments = parser.parse_args()
    if arguments.trials:
        print("| Cells | Repeats | Noise | Drift | Outliers | False alarms | Slowdown caught |\n" + "|---" * 7 + "|")
        for scenario in SCENARIOS:
            rates = (f"{failing_share(arguments.trials, scenario, slowdown):.1%}" for slowdown in (0, 0.15))
            row = [*map(str, scenario[:2]), *(f"{share:.0%}" for share in scenario[2:]), *rates]
            print("| " + " | ".join(row).replace("%", " %") + " |", flush=True)
    if arguments.runs:
        real_runs(arguments.runs)


if __name__ == "__main__":
    main()
