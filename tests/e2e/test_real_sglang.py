"""Real SGLang on the CPU, on two nodes of this machine."""

import json

import pytest

from orchestrator import paths
from tests.support import sglang_env

pytestmark = [pytest.mark.sglang, pytest.mark.timeout(900)]


@pytest.fixture
def playbook(user):
    def write(**changes):
        bench = {"num-prompts": 3, "max-concurrency": 1, "random-input-len": 32, "random-output-len": 4}
        own = {"engine": "sglang", "image": {"python": folder}, "serve": sglang_env.SERVE, "env": sglang_env.ENV}
        return user.write("sglang.yaml", topology="local", model="distilbert/distilgpt2", bench=bench, **own | changes)

    folder = str(sglang_env.build())
    user.env["ORCHESTRATOR_HOME"] = str(paths.home())
    user.topologies.add("local")
    return write


def test_tp2_serves_on_two_nodes_and_its_frozen_rank_is_named_which_its_watchdog_misses(user, playbook):
    """The pattern is what one rank answers, on SGLang and on vLLM."""
    include = [
        {"checks": {"prompt": "one two three four five", "pattern": "^-year-old boy"}},
        {"bench.random-prefix-len": 96, "bench.num-warmups": 1},
        {"faults": {"action": "freeze", "after": 1}},
    ]
    serve = sglang_env.SERVE | {"soft-watchdog-timeout": 10}
    passed, shared, hung = user.matrix(playbook(serve=serve, matrix={"include": include}), status=1)

    assert (passed["outcome"], passed["metrics"]["total_input_tokens"], passed["metrics"]["total_output_tokens"]) == (
        "pass",
        96,
        12,
    )
    assert " TP1 " in user.read(passed, "nodes/node-b/serve.log")
    assert passed["metrics"]["server_prefix_hit_rate"] < 0.05 and passed["metrics"]["server_preemptions"] == 0
    first, *_, last = map(json.loads, user.read(shared, "server-metrics.jsonl").splitlines())
    assert last["prefix_queries"] - first["prefix_queries"] == shared["metrics"]["total_input_tokens"]
    assert {"kv_cache", "queue", "running"} <= last.keys()
    assert 0.45 < shared["metrics"]["server_prefix_hit_rate"] < 0.8
    assert (hung["outcome"], hung["category"]) == ("hang", "engine_stall")
    assert [(odd["node"], odd["rank"]) for odd in hung["odd_ranks"]] == [("node-b", "scheduler_TP1")]
    assert json.loads(user.read(hung, "evidence.json"))["progress"]["idle_s"] < 45
    under_load = user.read(hung, "nodes/node-a/serve.log").partition("fired up")[2]
    assert "POST /v1/completions" in under_load and "watchdog timeout" not in under_load.lower()
    assert user.events().count("server_started") == 1
    assert user.processes() == {}


def test_a_split_moves_kv_and_its_shutdown_is_no_crash(user, playbook):
    (cell,) = user.matrix(playbook(parallelism={"tp": 1}, roles={"prefill": {}, "decode": {}}))

    assert (cell["outcome"], cell["metrics"]["kv_transferred_tokens"]) == ("pass", 96)
    samples = map(json.loads, user.read(cell, "server-metrics.jsonl").splitlines())
    assert {one["job"] for one in samples if one.get("mark") == "end"} == {"prefill-0", "decode-0"}
    assert cell["metrics"]["server_preemptions"] == 0
    assert not [note for note in cell["advisories"] if "No request reached" in note]
    assert "huggingface.co" not in user.read(cell, "nodes/node-a/router.log")
    folder = user.folder / "run" / cell["folder"]
    whole = user.folder / "whole.log"
    whole.write_text(
        "".join((part / "nodes/node-a/prefill-0.log").read_text() for part in (folder, folder / "shutdown"))
    )
    assert user.json("diagnose", "whole.log")["category"] == "none"
    assert user.processes() == {}
