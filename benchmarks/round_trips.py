"""Round trips to each host in `up --serve`, as the cluster grows."""

import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from benchmarks.table import Row
from benchmarks.timing import cost_of, ours
from tests import lab as labs
from tests.lab import Lab
from tests.support.remote import Remote

SIZES = (2, 4, 8, 16)
_WATCHING = ("poll", "fetch")
"""These go by the clock while the server starts, so their number follows its speed."""


def _count(folder: Path, lab: Lab) -> tuple[int, int, int]:
    """The most that any host gets: logins, round trips that start it, and those that watch it."""
    user, log = Remote(folder, lab), folder / "trips"
    playbook, logins = user.playbook(), [host.logins() for host in lab.hosts]
    env = user.env | {"PYTHONPATH": str(Path(__file__).parents[1])}
    try:
        cost_of([sys.executable, "-m", "benchmarks.counting", log, "up", "pair.yaml", "--serve", playbook], env, folder)
        logins = [host.logins() - before for host, before in zip(lab.hosts, logins, strict=True)]
    finally:
        ours(user, "down", "pair.yaml")
    names = {name: host.name for host in lab.hosts for name in (host.name, f"{user.account}@{host.alias}")}
    trips = [line.split() for line in log.read_text().splitlines()]
    starting = Counter(names[host] for host, kind in trips if kind not in _WATCHING)
    watching = Counter(names[host] for host, kind in trips if kind in _WATCHING)
    return max(logins), max(starting.values()), max(watching.values())


def measure(folder: Path, runs: int = 1) -> Iterator[Row]:
    """These are counts, so each size runs once whatever `runs` is."""
    try:
        whole = labs.up(hosts=max(SIZES))
        counts = [_count(folder / str(size), Lab(whole.folder, whole.hosts[:size], whole.bastion)) for size in SIZES]
    finally:
        labs.up(hosts=2)
    logins, starting, watching = (", ".join(map(str, column)) for column in zip(*counts, strict=True))
    constant = all(one[0] <= counts[0][0] and one[1] <= counts[0][1] for one in counts)
    yield Row(f"Round trips per host with {', '.join(map(str, SIZES))} hosts", starting, "", "constant", "", constant)
    yield Row("… SSH logins", logins)
    yield Row("… looks at the starting server, which go by the clock", watching)
