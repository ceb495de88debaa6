import pytest

from orchestrator.spec.limits import Limit
from orchestrator.spec.settings import Expectation
from orchestrator.verdict.expect import bounds, miss_words, misses, unmet
from orchestrator.verdict.judge import Verdict
from orchestrator.verdict.repeats import combine, spread


@pytest.mark.parametrize(
    ("limit", "value", "words"),
    [
        ({"max": 500}, 500, []),
        ({"max": 500}, 612, ["a_b is 612, above 500 by 22 %"]),
        ({"min": 0.8, "max": 1}, 0.78, ["a_b is 0.78, below 0.8 by 2.5 %"]),
        ({"min": -0.1}, -0.2, ["a_b is -0.2, below -0.1 by 100 %"]),
        ({"max": 0}, 4, ["a_b is 4, above 0 by 4"]),
        ({"max": 1}, None, ["a_b was not measured"]),
        ({"max": 1}, float("nan"), ["a_b was not measured"]),
    ],
)
def test_a_miss_says_which_limit_and_by_how_much(limit, value, words):
    assert list(map(miss_words, misses({"a-b": Limit(**limit)}, {"a_b": value}))) == words


def test_a_metric_that_is_absent_gets_a_suggestion():
    (text,) = unmet(Expectation(metrics={"acuracy": Limit(min=1)}), Verdict("pass", metrics={"accuracy": 1}), None)
    assert text.startswith("acuracy was not measured. ") and "accuracy" in text


def test_the_tighter_of_two_limits_holds():
    joined = bounds({"a-b": Limit(min=1, max=5)}, {"a_b": Limit(min=2, max=9)})
    assert joined["a_b"].to_json() == {"min": 2, "max": 5}


def test_repeats_keep_every_figure_and_advisory_and_give_their_range():
    first, second = Verdict("pass", metrics={"x": 1.0, "y": None}), Verdict("pass", metrics={"x": 3.0, "y": 2})
    second.advisories.append("4 preemptions")
    _, joined = combine([first, second], 2)
    assert (joined.metrics, joined.advisories) == ({"x": 2, "y": 2}, ["4 preemptions"])
    ranges = spread([first, second, Verdict("crash", metrics={"x": 99.0})])
    assert {key: one.to_json() for key, one in ranges.items()} == {"x": {"min": 1, "max": 3}}
