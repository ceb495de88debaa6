import importlib
import os
import sys

import pytest

from benchmarks.__main__ import ON_REQUEST, USUAL, module_of
from benchmarks.table import HEAD, Row
from benchmarks.timing import MeasurementError, cost_of, in_turns


def test_every_name_is_a_benchmark():
    assert all(callable(importlib.import_module(module_of(name)).measure) for name in (*USUAL, *ON_REQUEST))


def test_a_command_is_not_charged_with_the_memory_of_what_measures_it():
    cost = cost_of([sys.executable, "-IS", "-c", "print(len(b'x' * (20 << 20)))"], os.environ)
    assert cost.output == f"{20 << 20}\n"
    assert 20 < cost.peak_mib < 45


@pytest.mark.parametrize(("argv", "complaint"), [(["false"], "failed"), (["sleep", "1"], "still running")])
def test_a_command_that_does_not_succeed_gives_no_figure(argv, complaint):
    with pytest.raises(MeasurementError, match=complaint):
        cost_of(argv, os.environ, timeout=0.05 if argv[0] == "sleep" else 60)


def test_rivals_take_turns_at_going_first():
    clock = iter(range(6)).__next__
    assert in_turns(3, {"a": clock, "b": clock}) == {"a": [0, 3, 4], "b": [1, 2, 5]}


def test_a_miss_stands_out():
    row = str(Row("up", "3 s", "", "2 s", "1.5×", met=False, load=0.5))
    assert row == "| up | 3 s |  | 2 s | **missed**: 1.5× | 0.5 |"
    assert row.count("|") == HEAD.splitlines()[0].count("|")
