"""The built-in generator against the real `vllm bench serve`, on a server whose pace is known."""

import pytest

from orchestrator import paths
from tests.support.user import fake_command

pytestmark = [pytest.mark.vllm, pytest.mark.timeout(600)]

FIGURES = [f"median_{name}_ms" for name in ("ttft", "tpot", "itl", "e2el")]
FIGURES += ["request_throughput", "output_throughput", "request_goodput"]


def test_both_tools_measure_a_paced_server_alike(user):
    user.env["ORCHESTRATOR_HOME"] = str(paths.home())  # vLLM's environment is built once.
    playbook = user.playbook(
        topology=user.topology(nodes={"a": {}}),
        image={"version": "0.32.0"},
        model="distilbert/distilgpt2",
        fetch_model=True,
        command=f"{fake_command()} --fake-ttft 0.8 --fake-itl 0.05",
        serve={"served-model-name": "paced"},
        bench={"num-prompts": 9, "max-concurrency": 3, "random-output-len": 13, "goodput": "ttft:5000 tpot:500"},
        matrix={"bench.tool": ["builtin", "vllm"]},
    )
    ours, theirs = (cell["metrics"] for cell in user.matrix(playbook))

    print({name: (round(ours[name], 2), round(theirs[name], 2)) for name in FIGURES})
    assert theirs["tool"] == "vllm"
    assert ours["total_output_tokens"] == theirs["total_output_tokens"] == 9 * 13
    assert {name: ours[name] for name in FIGURES} == pytest.approx({name: theirs[name] for name in FIGURES}, rel=0.05)
