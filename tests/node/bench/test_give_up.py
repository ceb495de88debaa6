from random import Random

import pytest

from orchestrator.node.bench import run
from orchestrator.node.bench.give_up import Limits
from orchestrator.node.bench.metrics import Metrics

from .support import GOOD, answer


@pytest.fixture(autouse=True)
def quick_looks(monkeypatch):
    monkeypatch.setattr(run, "_PROGRESS_INTERVAL", 0.01)


def test_a_limit_is_given_up_only_if_the_whole_bench_misses_it():
    random, early = Random(0), 0
    for _ in range(150):
        name = f"{random.choice(['mean', 'median', 'p90', 'p99'])}_{random.choice(['ttft', 'tpot', 'itl', 'e2el'])}_ms"
        limit, count = random.uniform(0, 1500), random.randint(1, 12)
        limits, metrics, verdicts = Limits({name: limit, "output_throughput": 0}), Metrics(), []
        limits.expect(count, 3)
        for _ in range(count):
            metrics.add(0.0, sorted(random.uniform(0, 2) for _ in range(3)), [1, 1, 1], 1, 3)
            verdicts.append(limits.missed(metrics, [], 0.0))
        assert set(verdicts) <= ({None, name} if metrics.summary(1, 0, [90, 99])[name] > limit else {None})
        early += name in verdicts[:-1]
    assert early > 30


def test_open_requests_that_are_over_the_limit_end_the_bench(engine, bench):
    server = engine("--fake-ttft", "60")
    results = bench(server.port, num_prompts=50, max_concurrency=4, give_up={"p99_ttft_ms": 20})
    summary = results.summary
    assert (summary["stopped_early"], summary["finished"], summary["failed"]) == ("p99_ttft_ms", True, 0)
    assert (summary["first_error"], results.progress["open"]) == (None, 0)
    assert [(one["cancelled"], one.get("unfinished")) for one in results.requests] == [(True, None)] * 4


def test_the_first_failure_ends_the_bench_and_a_limit_that_is_met_does_not(scripted, bench):
    scripted.routes["/v1/completions"] = lambda body: answer({"error": "full"}, 503)
    summary = bench(scripted.port, num_prompts=100, request_rate=20, give_up={}).summary
    assert (summary["stopped_early"], summary["finished"]) == ("failed", True)
    assert 0 < summary["failed"] < 50
    scripted.routes["/v1/completions"] = lambda body: GOOD
    summary = bench(scripted.port, num_prompts=3, request_rate=100, give_up={"median_e2el_ms": 60000}).summary
    assert (summary["completed"], "stopped_early" in summary) == (3, False)
