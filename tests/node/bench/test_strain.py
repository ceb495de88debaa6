import pytest

from orchestrator.node.bench import run, strain

from .support import GOOD


@pytest.mark.parametrize(
    ("shares", "saturated"),
    [
        ([1.0] * 4, True),
        ([0.8] * 40, False),
        ([1.0] * 3, False),  # too brief to tell
        ([1.0] * 4 + [0.1] * 36, False),  # only while the requests go out
        ([0.1] * 20 + [0.95] * 20, True),
        ([1.0, 1.0, None] * 4, True),
        ([None, 1.0] * 20, False),  # busy only with writing prompts
    ],
)
def test_only_a_lasting_strain_counts(shares, saturated):
    gauge, busy = strain.Strain(), 0.0
    gauge.sample(0, busy)
    for tick, share in enumerate(shares, 1):
        busy += 0.25 * (1 if share is None else share)
        gauge.sample(tick * 0.25, share and busy)
    assert gauge.saturated == saturated


def test_a_process_that_is_gone_has_no_reading():
    assert strain.busy_seconds(-1) is None


def test_a_saturated_generator_says_so(scripted, bench, monkeypatch):
    scripted.routes["/v1/completions"] = lambda _: GOOD
    assert bench(scripted.port).summary["client_saturated"] is False
    monkeypatch.setattr(run, "_PROGRESS_INTERVAL", 0)
    monkeypatch.setattr(run, "busy_seconds", lambda _: run.time.perf_counter())
    for name in ("_SHORTEST_SPAN", "_LEAST_SECONDS"):
        monkeypatch.setattr(strain, name, 0.002)
    summary = bench(scripted.port, num_prompts=2, request_rate=100).summary
    assert summary["client_saturated"] is True
    assert "The load generator was saturated" in summary["notes"][-1]
