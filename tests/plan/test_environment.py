"""Each program gets the variables that it needs, and the user's own always."""

import json
import sys

import pytest

from orchestrator.plan.commands import engine_only_variables
from orchestrator.plan.models import HubModel, hub_models
from orchestrator.store.records import Ending, Evidence
from orchestrator.verdict.judge import judge
from tests.support.planning import cells, plan
from tests.support.user import FAKE_ENGINE

ON_CPU = "version: 1\ntopology: local\nmodel: a/b\n"


def head_env(folder, text):
    return plan(folder, text, ON_CPU)["cells"][0]["nodes"][0]["env"]


@pytest.mark.parametrize(
    ("serve", "compiles"),
    [
        ("{}", True),
        ("{enforce-eager: false}", True),
        ("-O0 -cc.mode 3", True),
        ("-cc.cudagraph_mode NONE", True),
        ("--enforce-eager", False),
        ("-O0", False),
        ("-cc.mode NONE", False),
        ("{cc: {level: 0}}", False),
    ],
)
def test_dynamo_is_off_only_where_the_model_is_not_compiled(tmp_path, serve, compiles):
    assert ("TORCHDYNAMO_DISABLE" not in head_env(tmp_path, f"serve: {serve}")) == compiles


def test_a_custom_engine_gets_nothing_of_vllm_s(tmp_path):
    env = head_env(tmp_path, "engine: custom\ncommand: x\nserve: {enforce-eager: true}\nenv: {VLLM_MINE: 1}")
    assert [name for name in env if name.startswith(("VLLM_", "OMP_", "TORCH", "HF_HUB_OFFLINE"))] == ["VLLM_MINE"]


@pytest.mark.parametrize(
    ("text", "dropped", "kept"),
    [
        ("bench: {command: x}", {"HF_HUB_OFFLINE", "OMP_NUM_THREADS", "TORCHDYNAMO_DISABLE", "VLLM_HOST_IP"}, set()),
        ("bench: {tool: vllm}", {"OMP_NUM_THREADS"}, {"HF_HUB_OFFLINE"}),
        ("bench: {tool: vllm, flags: {dataset-name: hf}}", {"HF_HUB_OFFLINE"}, set()),
        (
            "bench: {command: x}\nenv: [HF_HUB_OFFLINE=1, OMP_NUM_THREADS=1]",
            set(),
            {"HF_HUB_OFFLINE", "OMP_NUM_THREADS"},
        ),
    ],
)
def test_a_bench_tool_inherits_no_tuning(tmp_path, text, dropped, kept):
    names = set(engine_only_variables(cells(tmp_path, f"serve: --enforce-eager\n{text}", ON_CPU)[0]))
    assert dropped <= names and not kept & names


def test_the_tokenizer_of_vllm_s_bench_is_fetched_ahead(tmp_path):
    (cell,) = cells(tmp_path, "bench: {tool: vllm, flags: {tokenizer: c/d}}")
    assert HubModel("c/d", weights=False) in hub_models(cell)


@pytest.mark.parametrize(
    "line",
    [
        "torch._inductor.exc.InductorError: InvalidCxxCompiler: No working C++ compiler found in (None, 'g++')",
        "torch._inductor.exc.InductorError: FileNotFoundError: [Errno 2] No such file or directory: 'openssl'",
        "RuntimeError: Failed to find C compiler. Please specify via CC environment variable.",
        "/tmp/main.cpp:5:10: fatal error: Python.h: No such file or directory",
    ],
)
def test_a_host_without_a_compiler_is_not_the_engine_s_failure(tmp_path, line):
    Evidence(phase="start", ending=Ending(kind="exit", exits=[{"node": "a", "job": "serve", "status": 1}])).write(
        tmp_path
    )
    (tmp_path / "nodes/a").mkdir(parents=True)
    (tmp_path / "nodes/a/serve.log").write_text(f"{line}\nRuntimeError: Engine core initialization failed.\n")
    verdict = judge(tmp_path)
    assert verdict.outcome == "inconclusive" and "lacks a tool" in verdict.advice[0]


@pytest.mark.slow
def test_a_bench_command_has_the_user_s_variables_and_not_ours(user):
    stub = user.folder / "bin/vllm"
    stub.parent.mkdir()
    stub.write_text(f'#!/bin/sh\nshift 2\nexec python3 {FAKE_ENGINE} "$@"\n')
    stub.chmod(0o755)
    user.env |= {"PATH": f"{stub.parent}:{user.env['PATH']}", "OMP_NUM_THREADS": "7"}
    playbook = user.playbook(
        topology=user.topology(nodes={"a": {}}, image={"python": sys.executable}),
        engine="vllm",
        command=None,
        model="m",
        serve={"enforce-eager": True},
        env={"VLLM_CPU_KVCACHE_SPACE": "2"},
        bench={"command": "sh -c 'env | grep -E ^OMP_\\|^TORCHDYNAMO\\|^VLLM_'"},
    )
    (cell,) = user.matrix(playbook, status=3)
    assert json.loads(user.read(cell, "commands.json"))["nodes"][0]["env"]["OMP_NUM_THREADS"] == "1"
    assert sorted(user.read(cell, "bench.log").split()) == ["OMP_NUM_THREADS=7", "VLLM_CPU_KVCACHE_SPACE=2"]
