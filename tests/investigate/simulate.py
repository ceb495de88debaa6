"""A bisection against a made-up history."""

from random import Random

from orchestrator.investigate.bisection import Bisection


def simulate(culprit, rate=1.0, seed=0, broken=(), confidence=0.95):
    """The suspects among 64 commits, and the steps that were run. The bad end gets the command's eight tries."""
    random, search, runs = Random(seed), Bisection(65, confidence), []

    def run(step):
        runs.append(step)
        result = "skip" if step in broken else "bad" if step >= culprit and random.random() < rate else "good"
        search.record(step, result)
        return result

    if not any(run(64) == "bad" for _ in range(8)):
        return [], runs
    while (step := search.next()) is not None:
        run(step)
    return list(search.suspects), runs
