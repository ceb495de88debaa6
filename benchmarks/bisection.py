"""How often `bisect` names the right one of 64 commits, and in how many runs. A simulation: no server starts."""

from random import Random
from statistics import mean

from tests.investigate.simulate import simulate

SIMULATIONS = 1000

if __name__ == "__main__":
    for rate in (1.0, 0.8, 0.5, 0.3):
        culprits = [Random(seed).randint(1, 64) for seed in range(SIMULATIONS)]
        results = [(culprit, *simulate(culprit, rate, seed)) for seed, culprit in enumerate(culprits, SIMULATIONS)]
        found = mean(suspects == [culprit] for culprit, suspects, _ in results)
        print(f"| {rate:.0%} of the time | {found:.1%} | {mean(len(runs) for *_, runs in results):.0f} |")
