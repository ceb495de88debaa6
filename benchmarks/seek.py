"""How often `seek` finds a simulated server's capacity. Each server is a curve of its worst metric over the load."""

import math
import random
from collections.abc import Callable

from orchestrator.plan.seek import HOPELESS, Probe, bracket, may_stop_early, next_load
from orchestrator.spec.limits import Seek

# Each takes the load as a share of the capacity, and gives the metric as a share of its limit.
CURVES: dict[str, Callable[[float], float]] = {
    "a cliff, as when slots run out": lambda share: 0.2 if share <= 1 else 5,
    "a queue, 1 / (1 - use)": lambda share: 0.2 / (1 - 0.8 * share) if share < 1.24 else 50,
    "in proportion to the load": lambda share: share,
    "half fixed, half in proportion": lambda share: 0.5 + share / 2,
}


def simulate(curve: Callable[[float], float], vary: str, seed: int, noise: float = 0.05) -> tuple[float, int]:
    """Return the error of the result as a share of the capacity, and the number of probes."""
    draw, seek = random.Random(seed), Seek.model_validate({"vary": vary, "limits": {"p99_ttft_ms": "<= 500"}})
    capacity = math.exp(draw.uniform(math.log(2), math.log(500)))
    capacity = round(capacity) if seek.counts else capacity / 2
    probes: list[Probe] = []
    while (load := next_load(probes, seek)) is not None:
        # A whole capacity lies halfway between the last load that is within the limit and the first that is not.
        pressure = curve(load / (capacity + seek.counts / 2)) * draw.gauss(1, noise)
        probes.append(Probe(load, math.inf if pressure > HOPELESS and may_stop_early(probes, load, seek) else pressure))
    return (bracket(probes, seek).value or 0) / capacity - 1, len(probes)


def main() -> None:
    for name, curve in CURVES.items():
        for vary in ("max-concurrency", "request-rate"):
            for noise in (0, 0.05):
                runs = [simulate(curve, vary, seed, noise) for seed in range(1000)]
                found = sum(abs(error) <= 0.05 + 1e-9 for error, _ in runs)
                probes = sum(count for _, count in runs) / len(runs)
                print(f"{name}, {vary}, noise {noise:.0%}: {found / 10:.1f} % within 5 %, {probes:.1f} probes")


if __name__ == "__main__":
    main()
