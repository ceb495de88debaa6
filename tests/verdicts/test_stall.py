"""The rules for a hang and a stuck start, on a clock of our own."""

import pytest

from orchestrator.cluster.signs import Signs
from orchestrator.cluster.startup import stuck_start
from orchestrator.matrix.stall import Served, StallRule
from orchestrator.spec.settings import Bench, Timeouts

SPIN = {"work": None, "busy": 0}
WORK = {"work": 0, "work_kind": "GPU memory traffic", "busy": 0}
WAITING = "INFO No available shared memory broadcast block found in {n} seconds"


def first_alarm(judge, activity=None, line=None, every=5):
    now = [0.0]
    signs = Signs(lambda: now[0])
    for second in range(4000):
        now[0] = second
        signs.note_activity(activity or {})
        if line and second % every == 0:
            signs.note_log(line.format(n=second).encode())
        if judge(second, signs):
            return second
    return None


def stalled(completed=5, usual=0.0, history=(), bench=None, **timeouts):
    rule = StallRule(bench or Bench(), Timeouts(**timeouts), history)

    def judge(second, signs):
        quietest = [{"index": 6, "silent_s": second, "chunks": 0, "overtaken": False}]
        progress = {"phase": "main", "completed": completed, "idle_s": second, "longest_silence_s": usual}
        return rule.judge(progress | {"quietest": quietest, "max_gap_s": 0, "max_ttft_s": 0}, signs)

    return judge


@pytest.mark.parametrize(
    ("rule", "signs", "second"),
    [
        ({}, {}, 21),
        ({}, {"activity": SPIN, "line": WAITING}, 21),
        ({}, {"line": "tick {n}"}, 21),
        ({"usual": 15}, {}, 46),
        ({"stall": 3}, {"activity": SPIN}, 4),
        ({"completed": 0}, {}, 121),
        ({"completed": 0}, {"activity": SPIN}, 600),
        ({"completed": 0, "history": (Served(Bench(), 0),)}, {}, 21),
        ({"completed": 0, "history": (Served(Bench(), 0),), "bench": Bench(random_input_len=99999)}, {}, 121),
        ({}, {"activity": WORK}, 1801),
        ({}, {"line": "Autotuning kernel {n}"}, 1801),
        ({"work": 100}, {"activity": SPIN, "line": "Compiling a graph", "every": 9999}, 101),
        ({}, {"line": "Compiling a graph", "every": 9999}, 21),
    ],
)
def test_when_silence_is_a_hang(rule, signs, second):
    assert first_alarm(stalled(**rule), **signs) == second


@pytest.mark.parametrize(
    ("signs", "second"),
    [
        ({}, 121),
        ({"activity": SPIN}, 601),
        ({"line": "Waiting for creating a placement group of specs for {n} seconds"}, 61),
        ({"activity": WORK}, None),
        ({"activity": WORK, "line": "Waiting for 2 remote engine proc(s) to start"}, None),
        ({"line": "[Autotuner]: tuning tactic {n}", "every": 100}, None),
    ],
)
def test_a_start_fails_only_when_it_shows_no_work_however_long_it_takes(signs, second):
    assert first_alarm(lambda _, seen: stuck_start(seen, Timeouts()), **signs) == second
