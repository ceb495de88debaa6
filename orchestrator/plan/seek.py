"""Which load a `seek` tries next, and what its probes so far say. It is pure, so a resumed run goes on alike."""

import itertools
import math
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from orchestrator.plan.cells import Cell, Probing
from orchestrator.spec.bench import Bench
from orchestrator.spec.limits import Seek

HOPELESS = 1.3
"""A probe is stopped once a latency is sure to be this many times its limit. A nearer miss is worth measuring."""
_CLOSE = 0.12
"""A metric within this share of its limit may be on the wrong side of it by noise alone."""
_USUAL_START = {True: 16, False: 8.0}
_RANGE = {True: (1, 16384), False: (0.01, 10000.0)}
_STEP = 4.0
_LONGEST_STEP = 8.0
_FLAT = 0.25
"""A metric that grows more slowly than this power of the load tells little of where the limit lies."""
_ROUNDS = 5
_LEAST_REQUESTS = 50
_MOST_REQUESTS = 1_000_000


@dataclass(frozen=True)
class Probe:
    load: float
    pressure: float | None
    """The worst metric as a share of its limit. Errors and an early stop are infinite, and None proves nothing."""

    @property
    def met(self) -> bool:
        return self.pressure is not None and self.pressure <= 1


@dataclass(frozen=True)
class Bracket:
    value: float | None
    """The highest load that met the limits."""
    above: float | None
    """The lowest load above it that did not."""
    narrow: bool
    """Whether no load between the two is worth trying."""


def _limits(seek: Seek) -> tuple[float, float]:
    lowest, highest = _RANGE[seek.counts]
    return seek.min or min(lowest, seek.max or lowest), seek.max or max(highest, seek.min or highest)


def _rounded(load: float, seek: Seek) -> float:
    lowest, highest = _limits(seek)
    return min(max(round(load) if seek.counts else float(f"{load:.3g}"), lowest), highest)


def _level(probe: Probe) -> float:
    """Return the logarithm of the pressure, cut off so that one wild probe cannot outweigh its neighbours."""
    return max(-2 * _CLOSE, min(math.log(max(probe.pressure or 0, 1e-9)), 2 * _CLOSE))


def bracket(probes: Sequence[Probe], seek: Seek) -> Bracket:
    """A load that was tried several times is judged by its mean. Close calls are judged together, by their trend."""
    known = [probe for probe in probes if probe.pressure is not None]
    met = {probe.load for probe in known if probe.met}
    if (crossing := _crossing(probes)) and _contradict(probes):
        aim = math.floor(crossing) if seek.counts and 1 < crossing < 2 / seek.within else crossing
        sound = set(sorted(met, key=lambda load: abs(math.log(load / aim)))[:1])
    else:
        sound = {load for load in met if sum(_level(probe) for probe in known if probe.load == load) <= 0}
    value = max(sound, default=None)
    above = min((probe.load for probe in probes if probe.load > (value or 0) and not probe.met), default=None)
    if value is None or above is None:
        return Bracket(value, above, above == _limits(seek)[0] or value == _limits(seek)[1])
    return Bracket(
        value, above, above <= value * (1 + seek.within) or _rounded(math.sqrt(value * above), seek) in (value, above)
    )


def next_load(probes: Sequence[Probe], seek: Seek, start: float | None = None) -> float | None:
    """Bracket the boundary, close in on it, and confirm both of its sides. Return None when the search is over."""
    if not probes:
        return _rounded(start or _USUAL_START[seek.counts], seek)
    if len(probes) >= seek.probes:
        return None
    found, last = bracket(probes, seek), len(probes) == seek.probes - 1
    crossing = _crossing(probes)
    if crossing and _is_noisy(probes, found):
        # Aiming low makes it likely that a load near the boundary has really met the limits.
        lacking = (found.value or 0) < crossing / (1 + seek.within / 2)
        aim = crossing / (1 + seek.within * lacking * (0.7 if last else 0.3))
        if seek.counts:  # Of the two whole numbers around it, the higher needs to be tried too.
            aim = math.floor(min(aim + 0.5, crossing))
            tries = Counter(probe.load for probe in probes)
            aim += not (lacking and found.value != aim) and tries[aim] > tries[aim + 1]
        return _rounded(aim, seek)
    if found.narrow:
        return _to_confirm(probes, found, last)
    if found.value is None:
        assert found.above
        misses = len({probe.load for probe in probes})
        return _limits(seek)[0] if last else _rounded(crossing or found.above / _STEP ** min(misses, 2), seek)
    if found.above is None:
        step = min(max((crossing or math.inf) / found.value, 1 + seek.within), _LONGEST_STEP if crossing else _STEP)
        return _rounded(max(found.value * step, found.value + seek.counts), seek)
    # A guess from the metrics must still cut the bracket down, since a server may fall off a cliff.
    share = math.log(crossing / found.value) / math.log(found.above / found.value) if crossing else 1
    guess = _rounded(
        found.value * (found.above / found.value) ** (min(max(share, 0.1), 0.8) if share < 1 else 0.5), seek
    )
    return guess if found.value < guess < found.above else _rounded(math.sqrt(found.value * found.above), seek)


def _to_confirm(probes: Sequence[Probe], found: Bracket, last: bool) -> float | None:
    """The miss goes first, since one hiccup there would hide all that lies above it."""

    def tried(load: float | None) -> int:
        return sum(probe.load == load for probe in probes)

    if tried(found.above) == 1 and not (last and found.value):
        return found.above
    # A probe that was stopped early looks like one that met a hung server, so it is never the last.
    cut_short = probes[-1].pressure == math.inf
    return found.value if tried(found.value) == 1 or cut_short else None


def _near(probes: Sequence[Probe]) -> list[Probe]:
    return [probe for probe in probes if probe.pressure and abs(math.log(probe.pressure)) < _CLOSE]


def _contradict(probes: Sequence[Probe]) -> bool:
    """Tell whether a close call did better than one at the same or a lower load, which only noise explains."""
    near = _near(probes)
    return any(
        low.load <= high.load and _level(low) > _level(high) + 0.01 for low, high in itertools.permutations(near, 2)
    )


def _is_noisy(probes: Sequence[Probe], found: Bracket) -> bool:
    """Tell whether the boundary rests on close calls that are not yet known to be free of noise."""
    near = _near(probes)
    if not any(probe.load in (found.value, found.above) for probe in near):
        return False
    return _contradict(probes) or len(near) < 3


def _crossing(probes: Sequence[Probe]) -> float | None:
    """Return the load at which the measured pressure would reach 1, if it grows steadily enough to tell."""
    measured = [(probe.load, probe.pressure or 0) for probe in probes]
    points = [(math.log(load), math.log(pressure)) for load, pressure in measured if 0 < pressure < math.inf]
    points.sort(key=lambda point: abs(point[1]))
    if not points:
        return None
    x, y = map(statistics.fmean, zip(*[point for point in points if abs(point[1]) < _CLOSE] or points[:1], strict=True))
    # The slope comes from the closest probe that is far enough away for noise to matter little.
    apart = [
        (other_y - y) / (other_x - x) for other_x, other_y in points if abs(other_x - x) > _CLOSE < abs(other_y - y) / 2
    ]
    # Without one it is taken to be 1, for a first guess, or between close calls on both sides of the limit.
    both_sides = min(one[1] for one in points) <= 0 < max(one[1] for one in points)
    together = all(abs(other_x - x) < 3 * _CLOSE for other_x, _ in points)
    if not (apart or len(probes) == 1 or (both_sides and together)) or (slope := (apart or [1.0])[0]) < _FLAT:
        return None
    # Neighbours are chosen by their load, since choosing them by their result would leave out the lucky ones.
    for _ in range(2):
        root = x - y / slope
        beside = [point for point in points if abs(point[0] - root) * slope < 1.5 * _CLOSE]
        x, y = map(statistics.fmean, zip(*beside or [(x, y)], strict=True))
    load = math.exp(x - y / slope)
    surely_met = max((load for load, pressure in measured if 0 < pressure < 1 / HOPELESS), default=0)
    surely_not = min((load for load, pressure in measured if not 0 < pressure <= HOPELESS), default=math.inf)
    return load if surely_met < load < surely_not else None


def first_load(cell: Cell) -> float | None:
    """Return the load that the playbook's bench names."""
    bench = cell.settings.bench
    load = bench.max_concurrency if cell.settings.seek and cell.settings.seek.counts else bench.request_rate
    return load if load and load < math.inf else None


def probe_cell(cell: Cell, load: float, may_stop: bool) -> Cell:
    """Return the cell with a bench at this load, which is long enough to show it."""
    seek, bench = cell.settings.seek, cell.settings.bench
    assert seek
    least = bench.num_prompts if "num_prompts" in bench.model_fields_set else _LEAST_REQUESTS
    if seek.counts:
        changes: dict[str, object] = {"max_concurrency": int(load)}
        requests = max(least, _ROUNDS * int(load) * bench.turns)
    else:
        changes = {"request_rate": load, "duration": None}
        requests = max(1 if bench.duration else least, math.ceil(load * (bench.duration or _seconds_to_queue(seek))))
    changes["num_prompts"] = min(math.ceil(requests / _batch(bench)) * _batch(bench), _MOST_REQUESTS)
    if "num_warmups" not in bench.model_fields_set and bench.tool == "builtin":
        changes["num_warmups"] = 2  # They also show that the server has got over the probe before.
    stop_at = {name: limit.max * HOPELESS for name, limit in seek.limits.items() if limit.max is not None}
    settings = cell.settings.model_copy(update={"bench": bench.model_copy(update=changes), "seek": None})
    return replace(cell, settings=settings, probing=Probing(load, stop_at if may_stop else None))


def _batch(bench: Bench) -> int:
    """Return the number of requests that belong together: a conversation's, or one for each shared prefix."""
    return bench.prefix_repetition_num_prefixes if bench.dataset_name == "prefix_repetition" else bench.turns


def _seconds_to_queue(seek: Seek) -> float:
    """A rate that is a few percent too high takes this long to build a queue that breaks a limit on waiting."""
    waits = [limit.max for name, limit in seek.limits.items() if limit.max and name.endswith(("ttft_ms", "e2el_ms"))]
    return min(max(min(waits, default=500) / 1000 * 2 / seek.within, 5), 120)


def may_stop_early(probes: Sequence[Probe], load: float, seek: Seek) -> bool:
    """The last probe runs to its end, so that a server which hangs under it is found out."""
    return len(probes) < seek.probes - 1 and load > _limits(seek)[0]
