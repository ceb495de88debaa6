"""The figures and advisories that come from an attempt's samples and telemetry."""

import json

import pytest

from orchestrator.store.records import Ending, Evidence, Job, Load
from orchestrator.verdict.figures import figures_of

BENCH = {"output_throughput": 1200.0, "total_token_throughput": 3600.0, "median_tpot_ms": 20.0, "failed": 0}


@pytest.fixture
def figures(tmp_path):
    def of(*samples, jobs=(), ranks=2, ending="finished", **settings):
        lines = [{"time": number, "job": "serve", "rank": "0", **one} for number, one in enumerate(samples)]
        (tmp_path / "server-metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines) + '{"ti')
        Load(settings={"dataset_name": "random", **settings}).write(tmp_path)
        named = [Job(name=name, role=name.partition("-")[0], nodes=["a"]) for name in jobs]
        return figures_of(tmp_path, Evidence(phase="bench", ending=Ending(kind=ending), ranks=ranks, jobs=named), BENCH)

    return of


def begin(**numbers):
    return {"mark": "begin", **numbers}


def end(**numbers):
    return {"mark": "end", **numbers}


def write_telemetry(folder, header, rows):
    """The measured requests last from 100 to 120 s."""
    requests = [{"phase": "warmup", "start": 90, "latency": 9}, {"phase": "main", "start": 100, "latency": 20}]
    (folder / "requests.jsonl").write_text("".join(json.dumps(one) + "\n" for one in requests))
    (folder / "nodes/a").mkdir(parents=True, exist_ok=True)
    lines = [f"time,{header}", *(",".join(map(str, [time, *rows(time)])) for time in range(90, 125))]
    (folder / "nodes/a/telemetry.csv").write_text("\n".join(lines) + "\n")


def test_without_samples_there_are_only_the_rates(figures):
    found = figures()
    rates = {"output_throughput_per_gpu": 600, "total_token_throughput_per_gpu": 1800, "output_speed_per_user": 50}
    assert (found.metrics, found.advisories) == (rates, [])
    assert figures(ranks=0).metrics == {"output_speed_per_user": 50}


def test_counters_are_differences_and_peaks_are_from_the_load(figures):
    found = figures(
        begin(kv_cache=0.99, preemptions=7, prefix_queries=100, prefix_hits=90, drafted=10, accepted=10),
        begin(rank="1", preemptions=1),
        {"time": 5, "kv_cache": 0.25, "queue": 2},
        {"time": 5, "rank": "1", "kv_cache": 0.5, "queue": 3},
        end(preemptions=7, prefix_queries=300, prefix_hits=140, drafted=110, accepted=70),
        end(rank="1", preemptions=1),
        turns=3,
    )
    assert {name: value for name, value in found.metrics.items() if name.startswith("server_")} == {
        "server_preemptions": 0,
        "server_kv_cache_peak": 0.5,
        "server_queue_peak": 5,
        "server_prefix_hit_rate": 0.25,
        "server_spec_acceptance_rate": 0.6,
    }
    assert found.advisories == []


def test_what_was_not_measured_is_not_zero(figures):
    found = figures(begin(prefix_queries=0, prefix_hits=0), {"kv_cache": 0, "queue": 0}, end(prefix_queries=0))
    assert {value for name, value in found.metrics.items() if name.startswith("server_")} == {None}


def test_a_counter_may_begin_again_or_appear_late(figures):
    found = figures(begin(preemptions=10), {"preemptions": 12}, {"preemptions": 1}, end(preemptions=2))
    assert found.metrics["server_preemptions"] == 4 and "began again" in found.advisories[1]
    assert figures(begin(), end(preemptions=3)).metrics["server_preemptions"] == 3


def test_an_acceptance_gauge_is_averaged_where_there_are_no_counters(figures):
    found = figures(begin(acceptance=0.1), {"acceptance": 0}, {"acceptance": 0.5}, {"acceptance": 1}, end())
    assert found.metrics["server_spec_acceptance_rate"] == 0.75


@pytest.mark.parametrize(
    ("samples", "words"),
    [
        ([begin(preemptions=1), {"kv_cache": 1}, end(preemptions=5)], "The server preempted requests 4 times, so"),
        ([begin(), {"kv_cache": 0.97}, end()], "The KV cache was 97 % full, so"),
        ([begin(), end(prefix_queries=10, prefix_hits=3)], "The prefix cache had 30 % of the random"),
        (
            [begin(), begin(rank="1", processed=5), end(processed=9), end(rank="1", processed=5)],
            "No request reached DP rank 1, so",
        ),
        ([begin()], "/metrics did not answer, so"),
    ],
)
def test_what_spoils_a_figure_is_noted(figures, samples, words):
    (note,) = figures(*samples).advisories
    assert note.startswith(words)


def test_a_split_counts_each_prompt_once_and_names_its_idle_replica(figures):
    jobs = ["prefill-0", "decode-0", "decode-1", "router"]
    samples = [
        *(begin(job=job) for job in jobs[:3]),
        end(job="prefill-0", processed=9, preemptions=0, prefix_queries=8, prefix_hits=0),
        end(job="decode-0", processed=9, preemptions=2, prefix_queries=8, prefix_hits=8),
        end(job="decode-1", processed=0, preemptions=0),
    ]
    found = figures(*samples, jobs=jobs)
    assert (found.metrics["server_prefix_hit_rate"], found.metrics["server_preemptions"]) == (0, 2)
    assert "2 times on decode-0," in found.advisories[0] and "reached decode-1," in found.advisories[1]
    assert len(figures(*samples, jobs=jobs, ending="stall").advisories) == 1
    assert figures(*samples[:-1], jobs=jobs).metrics["server_preemptions"] is None


def test_damaged_lines_are_left_out(figures):
    junk = [{"preemptions": value} for value in ("9", -1, True, [1], 1e400, 10**400)]
    found = figures(begin(preemptions=1), *junk, {"job": [], "time": None}, {"rank": "<b>"}, end(preemptions=2))
    assert found.metrics["server_preemptions"] == 1


def test_energy_is_that_of_the_gpus_in_use_during_the_measured_requests(figures, tmp_path):
    header = ",".join(f"gpu{number}_{name}" for number in range(3) for name in ("memory_mib", "power_w"))
    write_telemetry(tmp_path, header, lambda time: [4, 70, *[9000, 300 if 100 <= time <= 120 else 80] * 2])
    assert figures().metrics["output_tokens_per_joule"] == 2
    assert "output_tokens_per_joule" not in figures(ranks=4).metrics
    write_telemetry(tmp_path, header, lambda time: [4, 70, 9000, "", 9000, 300])
    assert "output_tokens_per_joule" not in figures().metrics


@pytest.mark.parametrize(("host", "gpu", "drift"), [(1000, 8000, 0), (1500, 8000, 0.5), (900, 10_000, 0.25)])
def test_a_soak_has_the_larger_drift_of_host_and_gpu_memory(figures, tmp_path, host, gpu, drift):
    def row(time):
        return [time**2, *([10, 10] if time < 103 else [1000, 8000] if time < 112 else [host, gpu])]

    write_telemetry(tmp_path, "rss_mib,server_mib,gpu0_memory_mib", row)
    assert figures(duration=20).metrics["drift_memory"] == drift
    assert "drift_memory" not in figures().metrics
