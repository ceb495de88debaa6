"""Which fault lands where. An injection depends only on the seed and its number."""

import random
from dataclasses import dataclass

PHASES = ("reach", "nodes", "ray", "server", "bench", "capture", "between", "clean-up")
FAULTS = (
    *("sigkill", "sigterm", "drop-ssh", "pause", "cut-off", "kill-host"),
    *("restart-docker", "host-disk", "out-disk", "flood", "take-port", "kill-supervisor", "delete-home"),
)
DEFECTS = ("crash", "lost-worker", "fatal-line", "nan", "runaway", "keep-alive")
"""What may be wrong with the engine of the cell that must fail."""
CELLS = 3
LONG_OUTAGE = 6.5
"""Longer than the five seconds that a controller always waits for one reply."""

# How many requests to the hosts a phase makes, at least.
_STEPS = {"reach": 2, "nodes": 12, "ray": 14, "server": 10, "bench": 12, "capture": 4, "between": 6, "clean-up": 8}
_PORT_IS_CHOSEN = 5
"""The request of a server's start before which its port has been chosen, and nothing listens on it yet."""
_RAY_FAULTS_PER_ROUND = 3
_NOTHING_TO_HIT = {
    "flood": ("reach", "nodes"),
    "take-port": ("bench", "capture", "clean-up"),
    "kill-supervisor": ("reach",),
    "delete-home": ("reach",),
}


@dataclass(frozen=True)
class Injection:
    number: int
    fault: str
    phase: str
    visit: int = 1
    """Which time that the run enters the phase."""
    step: int = 1
    """Before which of the phase's requests to a host."""
    lag: float = 0.0
    """Seconds later, so that a request may be under way."""
    host: int = 1
    outage: float = 0.5
    """Seconds until a paused or lost host is back."""
    runtime: str = "docker"
    planted: int = CELLS
    """The place of the cell whose engine fails: first or last."""
    defect: str = "crash"
    down_first: bool = False
    """Whether `down` also runs before `--resume`, which would otherwise clean up ahead of it."""


def draw(seed: int, number: int) -> Injection:
    """Numbers start at 1. Each round of injections holds every pair of a fault and a phase once."""
    round_, place = divmod(number - 1, len(_pairs(seed, 0)))
    fault, phase = _pairs(seed, round_)[place]
    chance = random.Random(f"{seed} injection {number}")
    planted = CELLS if phase == "ray" else chance.choice((1, CELLS))
    visits = {"server": 2, "bench": CELLS, "between": 2}.get(phase, 1)
    visit, step = chance.randint(1, visits), chance.randint(1, _STEPS[phase])
    lag = chance.choice((0, round(chance.uniform(0, 0.03), 3)))
    return Injection(
        number,
        fault,
        phase,
        visit=visit,
        step=_PORT_IS_CHOSEN if (fault, phase) == ("take-port", "server") else step,
        lag=lag,
        host=chance.randint(1, 1 if fault == "take-port" else 2),
        outage=LONG_OUTAGE if chance.random() < 0.25 else round(chance.uniform(0.3, 3.5), 1),
        runtime="docker" if fault == "restart-docker" or phase == "ray" else chance.choice(("docker", "process")),
        planted=planted,
        down_first=chance.random() < 0.3,
        # Nothing is captured after wrong output.
        defect=chance.choice([one for one in DEFECTS if (one, phase) != ("nan", "capture")]),
    )


def _pairs(seed: int, round_: int) -> list[tuple[str, str]]:
    """Ray takes seconds to start, so it gets a few of the faults in each round. No node has a log before it runs."""
    pairs = [(fault, phase) for fault in FAULTS for phase in PHASES if phase != "ray"]
    pairs = [(fault, phase) for fault, phase in pairs if phase not in _NOTHING_TO_HIT.get(fault, ())]
    for_ray = random.Random(f"{seed} ray").sample(FAULTS, len(FAULTS))
    first = round_ * _RAY_FAULTS_PER_ROUND
    pairs += [(for_ray[n % len(FAULTS)], "ray") for n in range(first, first + _RAY_FAULTS_PER_ROUND)]
    random.Random(f"{seed} round {round_}").shuffle(pairs)
    return pairs
