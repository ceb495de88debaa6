"""Real vLLM on the CPU, split into prefill and decode behind its real router."""

import json

import pytest

from tests.e2e.real_vllm.test_quickstart import shipped
from tests.support.fake_engine import contract

pytestmark = [pytest.mark.vllm, pytest.mark.timeout(900)]


def test_kv_moves_and_a_frozen_prefill_is_named_and_replays_from_its_bundle(user):
    """The shipped playbook's own cell comes first, and the fault follows on the same server."""
    split = shipped("cpu-prefill-decode")
    frozen = {"faults": {"action": "freeze", "after": 1, "role": "prefill"}, "bench.max-concurrency": 1}
    expect = [{"when": {"bench.max-concurrency": 1}, "outcome": "hang"}, split["expect"]]
    playbook = user.write("split.yaml", **split | {"matrix": {"include": [{}, frozen]}, "expect": expect})
    user.topologies.add("local")

    passed, hung = user.matrix(playbook)
    assert passed["metrics"]["kv_transferred_tokens"] == passed["metrics"]["total_input_tokens"] == 800
    assert (hung["outcome"], hung["role"], hung["replica"]) == ("hang", "prefill", "prefill-0")
    assert [(odd["node"], odd["job"]) for odd in hung["odd_ranks"]] == [("node-a", "prefill-0")]
    assert user.events().count("server_started") == 1

    report = user.json("report", "run")
    assert "prefill" in (user.folder / report["issue"]).read_text().partition("\n")[0]
    user.run("replay", report["bundle"], "--yes", "--topology", "local", "--out", "again")
    again = json.loads((user.folder / "again/summary.json").read_text())["cells"][-1]
    assert (again["replica"], again["signature"]) == ("prefill-0", hung["signature"])
    assert user.processes() == {}


def test_a_split_whose_router_moves_no_kv_does_not_pass_and_the_fakes_contract_holds(user):
    split = shipped("cpu-prefill-decode")
    router = "python3 -m vllm_router.launch_router --port {{ port }} --host {{ host }} --worker-urls {{ urls.decode }}"
    roles = split["roles"] | {
        "router": {"command": router + " --prometheus-host 127.0.0.1 --prometheus-port {{ metrics_port }}"}
    }
    playbook = user.write("wrong.yaml", **split | {"roles": roles})
    user.topologies.add("local")
    prefill, decode, _ = (one["url"] for one in user.json("up", "local", "--serve", playbook)["server"]["roles"])
    contract.check_split(prefill, decode, split["model"])

    (cell,) = user.matrix(playbook, status=3)
    assert (cell["outcome"], cell["category"]) == ("inconclusive", "kv_transfer")
    assert (cell["metrics"]["completed"], cell["metrics"]["kv_transferred_tokens"]) == (4, 0)
    user.run("down", "local")
    assert user.processes() == {}
