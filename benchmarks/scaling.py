"""What ten times the cells, the requests or the log costs the controller."""

import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks import diagnose
from benchmarks.commands import large_playbook
from benchmarks.table import Row
from benchmarks.timing import Cost, in_turns, ours
from tests.support.user import User, fake_command

FLAT = 1.25
"""The growth in peak memory that still counts as none."""


def _matrix(user: User, **settings: object) -> Cost:
    playbook = user.playbook(topology=user.topology(nodes={"a": {}}), **settings)
    try:
        return ours(user, "matrix", "run", playbook, "--out", "run")
    finally:
        shutil.rmtree(user.folder / "run", ignore_errors=True)


def _planned(user: User, cells: int) -> Cost:
    return ours(user, "plan", large_playbook(user, cells))


def _cells(user: User, cells: int) -> Cost:
    return _matrix(user, matrix={"bench.seed": list(range(cells))})


def _requests(user: User, requests: int) -> Cost:
    return _matrix(user, bench={"num-prompts": requests, "max-concurrency": 32})


def _log(user: User, megabytes: int) -> Path:
    if not (path := user.folder / f"{megabytes}.log").exists():
        diagnose.write(path, "serving", megabytes * 1_000_000)
    return path


def _logged(user: User, megabytes: int) -> Cost:
    """The server prints the log, less the error at its end, before it serves."""
    (script := user.folder / "loud.sh").write_text(f'head -n -1 {_log(user, megabytes)}; exec "$@"\n')
    return _matrix(user, command=f"sh {script} {fake_command()}")


def _diagnosed(user: User, megabytes: int) -> Cost:
    return ours(user, "diagnose", _log(user, megabytes))


_SUBJECTS: tuple[tuple[str, int, Callable[[User, int], Cost]], ...] = (
    ("`plan` of {} cells", 1000, _planned),
    ("`matrix run` of {} cells", 20, _cells),
    ("`matrix run` of {} requests", 2000, _requests),
    ("`matrix run` with a log of {} MB", 40, _logged),
    ("`diagnose` of {} MB", 40, _diagnosed),
)


def measure(folder: Path, runs: int = 3) -> Iterator[Row]:
    user = User(folder)
    for title, size, work in _SUBJECTS:
        costs = in_turns(runs, {"small": partial(work, user, size), "large": partial(work, user, 10 * size)}).values()
        seconds = [median(cost.seconds for cost in one) for one in costs]
        peaks = [median(cost.peak_mib for cost in one) for one in costs]
        slower, larger = seconds[1] / seconds[0], peaks[1] / peaks[0]
        yield Row(
            title.format(f"{size:,} → {10 * size:,}"),
            "{:.1f} → {:.1f} s, {:.0f} → {:.0f} MiB".format(*seconds, *peaks),
            "",
            "10× the time, flat memory",
            f"{slower:.1f}×, {larger:.2f}×",
            slower <= 10 and larger <= FLAT,
        )
