"""Which fault lands where. An injection depends only on the seed and its number."""

import random
from dataclasses import dataclass, replace
from functools import partial

PHASES = ("reach", "nodes", "ray", "server", "bench", "capture", "between", "clean-up")
FAULTS = (
    *("sigkill", "sigterm", "drop-ssh", "pause", "cut-off", "kill-host"),
    *("restart-docker", "host-disk", "out-disk", "flood", "take-port", "kill-supervisor", "delete-home"),
)
SCHEDULER_PHASES = ("queue", *PHASES[1:])
SCHEDULER_FAULTS = {
    "slurm": ("cancel", "preempt", "time-limit", "lose-head", "lose-worker", "sigkill", "sigkill-all"),
    "kubernetes": ("cancel", "delete-pod", "evict", "time-limit", "lose-head", "lose-worker", "sigkill", "sigkill-all"),
}
SCHEDULER_ROUND = 32
DEFECTS = ("crash", "lost-worker", "fatal-line", "nan", "runaway", "keep-alive")
"""What may be wrong with the engine of the cell that must fail."""
CELLS = 3
LONG_OUTAGE = 6.5
"""Longer than the five seconds that a controller always waits for one reply."""

# How many requests to the hosts a phase makes, at least.
_STEPS = {"reach": 2, "nodes": 12, "ray": 14, "server": 10, "bench": 12, "capture": 4, "between": 6, "clean-up": 8}
_IN_THE_QUEUE = ("cancel", "sigkill", "sigkill-all")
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
    """Or the scheduler's name."""
    planted: int = CELLS
    """The place of the cell whose engine fails: first or last."""
    defect: str = "crash"
    down_first: bool = False
    """Whether `down` also runs before `--resume`, which would otherwise clean up ahead of it."""


def draw(seed: int, number: int, provider: str = "hosts") -> Injection:
    """Numbers start at 1. On hosts, each round of injections holds every pair of a fault and a phase once."""
    pairs = _pairs if provider == "hosts" else partial(_scheduler_pairs, provider)
    round_, place = divmod(number - 1, len(pairs(seed, 0)))
    injection = _aim(seed, number, *pairs(seed, round_)[place])
    return injection if provider == "hosts" else replace(injection, runtime=provider, down_first=False)


def _aim(seed: int, number: int, fault: str, phase: str) -> Injection:
    chance = random.Random(f"{seed} injection {number}")
    planted = CELLS if phase == "ray" else chance.choice((1, CELLS))
    visits = {"queue": 6, "server": 2, "bench": CELLS, "between": 2}.get(phase, 1)
    visit, step = chance.randint(1, visits), chance.randint(1, _STEPS.get(phase, 1))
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


def _scheduler_pairs(provider: str, seed: int, round_: int) -> list[tuple[str, str]]:
    """These injections are slow, so a round spreads the faults evenly over the phases without holding every pair."""
    chance = random.Random(f"{seed} {provider} round {round_}")
    faults = [fault for fault in SCHEDULER_FAULTS[provider] if fault != "sigkill-all"]
    phases = [phase for phase in SCHEDULER_PHASES if phase not in ("queue", "ray")]
    for each in (faults, phases):
        chance.shuffle(each)
    pairs = [(fault, "queue") for fault in _IN_THE_QUEUE]
    pairs += [(fault, "ray") for fault in chance.sample(faults, _RAY_FAULTS_PER_ROUND)]
    pairs += [
        (fault, phases[(n + turn) % len(phases)]) for turn in range(len(phases)) for n, fault in enumerate(faults)
    ]
    return chance.sample(pairs[:SCHEDULER_ROUND], SCHEDULER_ROUND)
