"""The commands that touch no host, and so should feel instant."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.table import Row
from benchmarks.timing import in_turns, ours, spread
from tests.support.user import User


def large_playbook(user: User, cells: int) -> str:
    """vLLM on two GB10s, with ten benches for each server."""
    matrix = {
        "serve.max-num-seqs": [8 * n for n in range(1, 11)],
        "serve.max-model-len": [2048 + n for n in range(cells // 100)],
        "bench.max-concurrency": list(range(1, 11)),
    }
    return user.write(f"{cells}.yaml", topology="gb10x2-tp-roce", model="/models/large", matrix=matrix)


def measure(folder: Path, runs: int = 9) -> Iterator[Row]:
    user = User(folder)
    commands = {"`--help`": (0.3, ["--help"]), "`plan` of 1,000 cells": (1, ["plan", large_playbook(user, 1000)])}
    costs = in_turns(runs, {title: partial(ours, user, *args) for title, (_, args) in commands.items()})
    for title, (limit, _) in commands.items():
        seconds = [cost.seconds for cost in costs[title]]
        cpu = median(cost.cpu_seconds for cost in costs[title])
        yield Row(title, f"{spread(seconds)}, {cpu:.2f} s of CPU", "", f"{limit} s", "", median(seconds) <= limit)
