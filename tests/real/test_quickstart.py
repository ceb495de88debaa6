"""Real vLLM on the CPU, on two Ray nodes of this machine."""

import subprocess
from pathlib import Path

import pytest

from tests.fake_engine import contract
from tests.user import COMMAND

pytestmark = [pytest.mark.vllm, pytest.mark.timeout(600)]

# A network namespace with loopback alone: nothing can be fetched, and nothing can leave.
OFFLINE = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def test_the_quickstart_runs_with_no_network_once_built(user):
    user.run("build", "quickstart")
    segments = set(Path("/dev/shm").iterdir())
    argv = [*OFFLINE, COMMAND, "matrix", "run", "quickstart", "--out", "run"]
    ran = subprocess.run(argv, cwd=user.folder, env=user.env, capture_output=True, text=True)

    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert ran.stdout.count(" 8/8 ") == 2
    for cell in (user.folder / "run/cells").iterdir():
        assert '"total_input_tokens": 256' in (cell / "1/bench.json").read_text()
        assert '"total_output_tokens": 128' in (cell / "1/bench.json").read_text()
        assert "TP rank 0" in (cell / "1/nodes/node-a/serve.log").read_text()
        assert "TP rank 1" in (cell / "1/nodes/node-b/serve.log").read_text()
    assert user.processes() == {}
    assert set(Path("/dev/shm").iterdir()) <= segments


def test_the_fake_engines_contract_holds_for_real_vllm(user):
    model = "HuggingFaceTB/SmolLM2-135M-Instruct"
    playbook = user.write(
        "chat.yaml",
        image={"version": "0.32.0"},
        model=model,
        serve="--enforce-eager --dtype float32 --max-model-len 512",
        bench={"num-prompts": 3, "random-input-len": 64, "random-output-len": 8},
        matrix={"include": [{"bench.backend": "openai-chat"}, {"bench.tool": "builtin"}, {"bench.tool": "vllm"}]},
    )
    topology = user.topology("contract", nodes={"a": {}})
    contract.check(user.json("up", topology, "--serve", playbook)["server"]["url"], model)

    chat, ours, theirs = (cell["metrics"] for cell in user.matrix(playbook, "--topology", topology))
    assert theirs["tool"] == "vllm"
    for metrics in (chat, ours, theirs):
        assert (metrics["total_input_tokens"], metrics["total_output_tokens"]) == (3 * 64, 3 * 8)
    assert "server_started" not in user.events()
