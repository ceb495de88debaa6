import json
import os
import signal
import time

import pytest

from tests.support.fake_engine import contract


def test_the_fake_keeps_the_contract_and_takes_any_flags(engine, monkeypatch):
    flags = ["-tp", "2", "--served_model_name", "a", "b", "--enforce-eager", "--max-model-len=1k", "--api-key", "k"]
    server = engine(*flags)
    assert contract.fetch(server.url, "/v1/models")[0] == 401
    monkeypatch.setenv("VLLM_API_KEY", "k")
    contract.check(server.url, "a")
    assert contract.fetch(server.url, "/v1/completions", {"prompt": "x", "max_tokens": 1000})[0] == 400

    state = json.loads(contract.fetch(server.url, "/fake/state")[1])
    assert state["argv"] == json.loads(server.wait_for_log("argv: (.*)")[1]) == ["serve", "tiny", "--port", "0", *flags]
    assert (state["pid"], state["requests"]) == (server.process.pid, 5)
    server.process.terminate()
    assert server.process.wait(60) == 0


@pytest.mark.parametrize(("fault", "complaint"), [("error", "HTTP 500"), ("cut", "cut off"), ("empty", "empty")])
def test_request_faults_begin_after_n_requests(fault, complaint, engine, bench):
    server = engine(f"--fake-{fault}-after", "1")
    results = bench(server.port, num_warmups=2, max_concurrency=1)
    assert [request["ok"] for request in results.requests] == [True, False, False]
    assert (results.summary["warmup_failed"], results.summary["failed"]) == (1, 1)
    assert complaint in results.summary["first_error"]["error"]


def test_a_crash_logs_its_cause_and_exits_as_told(engine, bench):
    server = engine("--fake-crash-after", "1", "--fake-exit-code", "0")
    assert [r["ok"] for r in bench(server.port, num_prompts=3, max_concurrency=1).requests] == [True, False, False]
    assert server.process.wait(60) == 0
    assert server.log.index("fake crash") < server.log.index("EngineDeadError")


def test_a_fault_can_hit_one_rank(engine):
    fault = ("--fake-exit-at-start", "7", "--fake-only-rank", "1")
    spared, hit = engine(*fault, "--fake-rank", "0"), engine(*fault, "--fake-rank", "1")
    assert contract.fetch(spared.url, "/health") == (200, "")
    assert hit.process.wait(60) == 7
    assert "Traceback" in hit.log


def test_a_follower_serves_nothing_and_can_exit_later(engine):
    start = time.monotonic()
    follower = engine("--headless", "--fake-start-delay", "0.1", "--fake-exit-after", "0.1")
    assert follower.process.wait(60) == 1
    assert time.monotonic() - start >= 0.2
    assert "headless" in follower.log and "server on" not in follower.log


def test_a_stubborn_server_outlasts_sigterm_and_leaves_an_orphan(engine):
    server = engine("--fake-ignore-sigterm", "--fake-orphan")
    orphan = int(server.wait_for_log(r"orphan pid: (\d+)")[1])
    try:
        server.process.terminate()
        server.wait_for_log("Ignoring SIGTERM")
        assert contract.fetch(server.url, "/health") == (200, "")
        server.stop()
        assert os.getsid(orphan) != os.getsid(0)
    finally:
        os.kill(orphan, signal.SIGKILL)
