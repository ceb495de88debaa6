"""Real failures of real vLLM."""

import pytest

pytestmark = [pytest.mark.vllm, pytest.mark.timeout(600)]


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
