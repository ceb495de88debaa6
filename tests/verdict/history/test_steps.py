from itertools import combinations

import pytest

from orchestrator.verdict.history.significance import by_ranks
from orchestrator.verdict.history.steps import steps_in
from tests.verdict.history.simulate import PLANTED, false_alarm, history, planted


def runs_of(values):
    series = {run: value for run, value in enumerate(values) if value is not None}
    return [step.run for step in steps_in({"": series})[""]]


def noisy(*levels):
    values = [level for level, count in levels for _ in range(count)]
    return [value and value * (1 + (run * 7 % 11 - 5) / 300) for run, value in enumerate(values)]


def test_a_planted_step_is_found_at_its_run_and_none_in_like_histories():
    assert sum(planted(seed, 0.02, 0.1)[1] for seed in range(15)) >= 14
    assert sum(planted(seed, 0.02, 0.2, rough=True)[1] for seed in range(10)) >= 9
    assert sum(false_alarm(seed, 0.05, rough=seed % 2) for seed in range(30)) <= 1


@pytest.mark.parametrize(
    ("values", "runs"),
    [
        (noisy((100, 14), (10, 1), (100, 15)), []),
        (noisy((100, 28), (50, 2)), []),
        (noisy((100, 10), (50, 1), (100, 16), (50, 3)), [27]),
        (noisy((100, 3), (50, 3)), [3]),
        (noisy((100, 10), (80, 10), (60, 10)), [10, 20]),
        (noisy((100, 200), (80, 6), (100, 159)), [200, 206]),
        (noisy((100, 12), (None, 5), (80, 13)), [17]),
        (noisy((100, 4), (40, 1), (100, 5), (80, 6), (200, 1), (80, 13)), [10]),
        ([100.5] * 15 + [101.5] * 15, []),
        ([8] * 3 + [9] * 3, []),
        ([0] * 15 + [4] * 15, [15]),
        ([0] * 30, []),
    ],
)
def test_levels_outliers_and_gaps(values, runs):
    assert runs_of(values) == runs


def test_a_step_names_both_levels():
    (step,) = steps_in(history(1, 0.01, [(12, 0.2)]))[PLANTED[0]]
    assert (step.previous, step.run, round(step.after / step.before, 1)) == (11, 12, 0.8)


def test_the_rank_test_is_exact_in_its_tail():
    every, some = range(14), (0, 1, 3, 5)
    as_low = sum(sum(one) <= sum(some) for one in combinations(every, 4))
    assert by_ranks(some, [n for n in every if n not in some]) == pytest.approx(2 * as_low / 1001)
