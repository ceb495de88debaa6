"""What the test bed itself costs on two nodes: a 2 × 3 matrix, and the checks."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.sweep import MATRIX, our_matrix
from benchmarks.table import Row
from benchmarks.timing import in_turns, ours, spread
from tests import lab as labs
from tests.support.remote import Remote
from tests.support.user import User


def measure(folder: Path, runs: int = 5) -> Iterator[Row]:
    local, remote = User(folder / "local"), Remote(folder / "remote", labs.up(hosts=2))
    work = {
        "2 × 3 matrix on two local nodes": partial(our_matrix, local, local.playbook(matrix=MATRIX)),
        "… in containers on two hosts": partial(our_matrix, remote, remote.playbook(matrix=MATRIX)),
        "`doctor --quick` on two hosts": lambda: ours(remote, "doctor", "pair.yaml", "--quick").seconds,
        "`doctor`, which starts and ends the nodes": lambda: ours(remote, "doctor", "pair.yaml").seconds,
    }
    for title, seconds in in_turns(runs, work).items():
        yield Row(title, spread(seconds))
