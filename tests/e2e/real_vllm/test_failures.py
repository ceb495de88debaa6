"""Real failures of real vLLM."""

import pytest

from tests.e2e.real_vllm.support import assert_the_frozen_rank_is_named

pytestmark = [pytest.mark.vllm, pytest.mark.timeout(600)]


@pytest.mark.long
def test_a_frozen_rank_is_a_hang_and_is_named(user):
    (cell,) = user.matrix("cpu-frozen-rank")
    assert_the_frozen_rank_is_named(user, cell)
    assert user.processes() == {}


@pytest.mark.long
def test_the_expert_parallel_crash_is_traced_to_all_gatherv(user):
    (cell,) = user.matrix("cpu-dp-ep-crash")
    assert cell["outcome"] == "crash"
    assert "all_gatherv" in cell["root_cause"] and "NotImplementedError" in cell["root_cause"]
    assert user.processes() == {}
    assert "all_gatherv" in user.json("report", "run")["title"]
    assert "[pip3] torch==" in (user.folder / "run/report/issue.md").read_text()


@pytest.mark.long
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
