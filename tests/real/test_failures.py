"""Real failures of real vLLM."""

import json

import pytest

pytestmark = [pytest.mark.vllm, pytest.mark.timeout(600)]


def test_a_frozen_rank_is_a_hang_and_is_named(user):
    (cell,) = user.matrix("cpu-frozen-rank")

    assert cell["outcome"] == "hang" and "request 6 is stuck" in cell["reason"]
    assert json.loads(user.read(cell, "evidence.json"))["progress"]["idle_s"] < 30
    assert [(odd["node"], odd["rank"]) for odd in cell["odd_ranks"]] == [("node-b", "Worker_TP1")]
    assert "node-b" in cell["root_cause"]
    for node in ("node-a", "node-b"):
        assert any(
            "vllm/" in path.read_text()
            for path in (user.folder / "run" / cell["folder"]).glob(f"nodes/{node}/stacks/*.txt")
        )
    assert json.loads(user.read(cell, "ray-state.json"))["alive"] == 2
    assert user.processes() == {}


def test_the_expert_parallel_crash_is_traced_to_all_gatherv(user):
    (cell,) = user.matrix("cpu-dp-ep-crash")
    assert cell["outcome"] == "crash"
    assert "all_gatherv" in cell["root_cause"] and "NotImplementedError" in cell["root_cause"]
    assert user.processes() == {}


def test_a_tp_that_does_not_divide_the_heads_is_a_start_failure(user):
    playbook = user.write(
        "heads.yaml",
        topology="local",
        launcher="native",
        image={"version": "0.32.0"},
        model="HuggingFaceTB/SmolLM2-135M-Instruct",
        serve="--enforce-eager --dtype float32 --max-model-len 512",
    )
    (cell,) = user.matrix(playbook, status=1)
    assert (cell["outcome"], cell["category"]) == ("start_failure", "invalid_config")
    assert "must be divisible by tensor parallel size" in cell["root_cause"]
    assert user.processes() == {}
