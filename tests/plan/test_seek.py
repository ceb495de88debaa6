"""The search for the highest load, and what `plan` says of limits."""

import math

import pytest

from benchmarks.seek import CURVES, simulate
from orchestrator.plan.seek import Probe, bracket, may_stop_early, next_load, probe_cell
from orchestrator.spec.limits import Seek
from tests.support.planning import cells, plan, problems

SEEK = 'seek: {vary: bench.max-concurrency, limits: {p99_ttft_ms: "<= 500"}}\n'


def search(pressure, **settings):
    seek, probes = Seek.model_validate({"vary": "max-concurrency", "limits": {"a": "<= 1"}} | settings), []
    while (load := next_load(probes, seek)) is not None:
        probes.append(Probe(load, pressure(load, [probe.load for probe in probes])))
    return bracket(probes, seek), [probe.load for probe in probes], seek


@pytest.mark.slow
@pytest.mark.parametrize("vary", ["max-concurrency", "request-rate"])
@pytest.mark.parametrize("curve", list(CURVES)[:3])
def test_95_of_100_noisy_searches_are_within_5_percent_in_10_probes(curve, vary):
    runs = [simulate(CURVES[curve], vary, seed) for seed in range(200)]
    assert sum(abs(error) <= 0.05 + 1e-9 for error, _ in runs) >= 190
    assert max(probes for _, probes in runs) <= 10


@pytest.mark.parametrize("capacity", [1, 2, 7, 16, 19])
def test_a_small_capacity_is_found_exactly_and_both_sides_are_confirmed(capacity):
    found, loads, _ = search(lambda load, _: 0.3 if load <= capacity else math.inf)
    assert (found.value, found.above, found.narrow) == (capacity, capacity + 1, True)
    assert loads[-2:] == [capacity + 1, capacity] and loads.count(capacity) == 2


def test_a_miss_that_does_not_come_again_does_not_end_the_search():
    found, _, _ = search(lambda load, before: math.inf if not before or load > 40 else 0.3, probes=20)
    assert 38 <= found.value <= 40


def test_a_saturated_client_bounds_the_search_and_meets_nothing():
    found, _, _ = search(lambda load, _: 0.3 if load <= 20 else None)
    assert (found.value, found.above) == (20, 21)


def test_the_range_is_kept_and_its_lowest_load_runs_to_its_end():
    assert search(lambda *_: 0.1, max=50)[0].value == 50
    found, loads, seek = search(lambda *_: math.inf, min=3)
    assert found.value is None and min(loads) == loads[-1] == 3 and not may_stop_early([], 3, seek)


def test_a_probe_is_long_enough_to_show_its_load_and_keeps_its_server(tmp_path):
    (cell,) = cells(tmp_path, SEEK + "bench: {num-prompts: 100}\n")
    low, high = (probe_cell(cell, load, may_stop=True) for load in (4, 400))
    assert [one.settings.bench.num_prompts for one in (low, high)] == [100, 2000]
    assert high.server_key == cell.server_key and high.probing.stop_at == {"p99_ttft_ms": 650}
    (cell,) = cells(tmp_path, SEEK.replace("max-concurrency", "request-rate"))
    assert probe_cell(cell, 10, may_stop=False).settings.bench.num_prompts == 200


def test_a_limit_is_an_axis_of_cells_that_share_a_server(tmp_path):
    planned = plan(tmp_path, SEEK + 'matrix: {seek.limits.p99_ttft_ms: ["<= 200", "<= 900"]}\n')["cells"]
    assert [cell["seek"]["limits"] for cell in planned] == [{"p99_ttft_ms": {"max": limit}} for limit in (200, 900)]
    assert planned[0]["server"] == planned[1]["server"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            'expect: {metrics: {p99_ttf_ms: "<= 1"}}',
            "p.yaml:4: there is no metric `p99_ttf_ms`. Did you mean `p99_ttft_ms`?",
        ),
        ('expect: {metrics: {p95_ttft_ms: "<= 1"}}', "Add 95 to `bench.metric-percentiles`"),
        ('expect: {metrics: {request-goodput: ">= 1"}}', "Set `bench.goodput`"),
        ('expect: {metrics: {drift_latency: "<= 0.1"}}', "Set `bench.duration`"),
        (SEEK.replace('p99_ttft_ms: "<=', 'output_throughput: ">='), "grows with the load"),
        (SEEK.replace("max-concurrency", "seed"), "seek.vary cannot be"),
        (SEEK + "repeats: 2", "Remove `repeats`"),
        (SEEK + "bench: {request-rate: 5}", "keep the concurrency from being reached"),
        ("seek: {vary: request-rate, limits: {}}", "there is no limit"),
    ],
)
def test_plan_refuses_a_limit_that_cannot_be_judged(tmp_path, text, words):
    assert words in " ".join(problems(tmp_path, text + "\n"))


def test_a_command_may_report_any_metric(tmp_path):
    assert cells(tmp_path, 'bench: {command: "run-eval"}\nexpect: {metrics: {gsm8k.accuracy: ">= 0.9"}}\n')
