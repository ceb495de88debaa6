import statistics
from itertools import pairwise

import pytest

from orchestrator.node.bench import schedule
from orchestrator.node.bench.metrics import Metrics
from orchestrator.node.bench.spec import load

from .support import write_spec


def test_figures_match_hand_computed_values():
    metrics = Metrics()
    metrics.origin = 100.0
    metrics.add(100.0, [100.1, 100.2, 100.5], [1, 1, 2], prompt=10, output=5)  # ITLs 100, 300, 0; TPOT 100
    metrics.add(100.5, [100.8, 101.2], [1, 1], prompt=20, output=2)  # ITL 400; TPOT 400
    metrics.add(101.0, [101.8], [1], prompt=30, output=1)  # neither

    def figures(name, *values):
        return {f"{key}_{name}_ms": v for key, v in zip(("mean", "median", "std", "p25", "p99.9"), values, strict=True)}

    assert metrics.summary(2.0, 4, [25.0, 99.9]) == pytest.approx(
        {
            "duration": 2.0,
            "completed": 3,
            "failed": 4,
            "total_input_tokens": 60,
            "total_output_tokens": 8,
            "request_throughput": 1.5,
            "request_goodput": None,
            "output_throughput": 4.0,
            "total_token_throughput": 34.0,
            "max_output_tokens_per_s": 5.0,
            "max_concurrent_requests": 2,
            "rtfx": 0.0,
            **figures("ttft", 400, 300, (260_000 / 3) ** 0.5, 200, 799),
            **figures("tpot", 250, 250, 150, 175, 399.7),
            **figures("itl", 200, 200, 25_000**0.5, 75, 399.7),
            **figures("e2el", 2000 / 3, 700, (140_000 / 9) ** 0.5, 600, 799.8),
        }
    )


def test_no_requests_give_zeros():
    assert set(Metrics().summary(0.0, 0, [0, 100]).values()) == {0, None}


@pytest.mark.parametrize(("burstiness", "variation"), [("inf", 0.0), (1, 1.0), (0.25, 2.0)])
def test_arrivals_have_the_rate_and_burstiness_asked_for(tmp_path, burstiness, variation):
    times = schedule.arrivals(load(write_spec(tmp_path, 0, num_prompts=5000, request_rate=50, burstiness=burstiness)))
    gaps = [after - before for before, after in pairwise(times)]
    assert times[-1] == pytest.approx(100)
    assert statistics.pstdev(gaps) / 0.02 == pytest.approx(variation, abs=0.15)


def test_lengths_cover_the_range_and_do_not_depend_on_the_salt(tmp_path):
    settings = {"random_input_len": 5, "random_output_len": 1, "random_range_ratio": 0.5, "random_prefix_len": 100}
    one, other = (schedule.lengths(load(write_spec(tmp_path, 0, salt, **settings)), "main", 300) for salt in "ab")
    assert one == other
    assert {prompt for prompt, _ in one} == set(range(102, 109))
    assert {output for _, output in one} == {1, 2}
