"""Each node's exact argv and environment."""

import re
import shlex

import pytest

from orchestrator.engines import load_playbook
from orchestrator.plan.commands import plan_cells
from orchestrator.plan.describe import describe
from tests.plan.launches import API, EP, LAUNCHES, RPC, H, W, planned_nodes, serve_argv
from tests.support.planning import plan

RAY_TAIL = "--min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0 --disable-usage-stats --block"


def expected_env(name, address, ray):
    env = {
        "HOME": f"<{name}.home>",
        "HF_HUB_CACHE": f"<{name}.models>",
        "PYTHONUNBUFFERED": "1",
        "VLLM_HOST_IP": address,
        "GLOO_SOCKET_IFNAME": f"<{name}.interface>",
        "NCCL_SOCKET_IFNAME": f"=<{name}.interface>",
        "NCCL_RAS_ADDR": "localhost:28028",
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        "CUDA_VISIBLE_DEVICES": "0,1,2,3,4,5,6,7",
        "DO_NOT_TRACK": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "VLLM_NO_USAGE_STATS": "1",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
    }
    if ray:
        env |= {"RAY_ADDRESS": f"{H}:6379", "RAY_DEDUP_LOGS": "0"}
        env |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN_PATH": f"<{name}.folder>/ray.token"}
    if ray and address == H:
        env |= {"AUTOSCALER_METRIC_PORT": "24217", "DASHBOARD_METRIC_PORT": "24317"}
    return env


def ray_start(name, address):
    head = "--head --port=6379 --include-dashboard=false --ray-client-server-port=10001"
    return (
        f"ray start {head if address == H else f'--address={H}:6379'} --node-ip-address={address} --num-gpus=8 "
        f"--object-store-memory=1073741824 --temp-dir=<{name}.ray> {RAY_TAIL}"
    )


@pytest.mark.parametrize("launch", LAUNCHES)
def test_launches(tmp_path, launch):
    launcher, serve, *flags = LAUNCHES[launch]
    nodes = planned_nodes(tmp_path, launcher, serve)
    for node, name, address, own in zip(nodes, "ab", (H, W), flags, strict=True):
        lines = [ray_start(name, address)] * (launcher == "ray") + [f"vllm serve /m {own}"] * bool(own)
        assert node["commands"] == [line.split() for line in lines]
        others = {key: value for key, value in node["env"].items() if not re.search("COREDUMP|^TORCH_|READY", key)}
        assert others == expected_env(name, address, launcher == "ray")


@pytest.mark.parametrize(
    ("serve", "recorded", "patience"),
    [
        ("", False, None),
        ("-tp 2", True, None),
        ("-dp 2", False, "10800"),
        ("-dp 2 --enable-expert-parallel", True, "10800"),
    ],
)
def test_what_is_set_for_a_layout(tmp_path, serve, recorded, patience):
    env = planned_nodes(tmp_path, "native", f"{serve} --seed 1")[0]["env"]
    assert env["CUDA_COREDUMP_FILE"] == "<a.folder>/cuda-core.%p"
    assert "skip_abort" in env["CUDA_COREDUMP_GENERATION_FLAGS"].split(",")
    assert ("TORCH_NCCL_DEBUG_INFO_PIPE_FILE" in env) == recorded
    assert env.get("VLLM_ENGINE_READY_TIMEOUT_S") == patience


def test_replicas_wider_than_a_node(tmp_path):
    four = "version: 1\nnodes: {a: a, b: b, c: c, d: d}\ngpus: {model: GB10}"
    on_ray = planned_nodes(tmp_path, "ray", "-dp 2 -tp 2", four)
    assert [node["env"]["VLLM_RAY_DP_PACK_STRATEGY"] for node in on_ray] == ["span"] * 4
    last = planned_nodes(tmp_path, "native", "-dp 2 -tp 2", four)[3]
    assert " ".join(serve_argv(last)).endswith(
        f"--nnodes 4 --node-rank 3 --master-addr <a.address> --master-port 29501 {RPC} --headless"
    )


def test_a_node_s_env_beats_the_playbook_s_which_beats_the_topology_s(tmp_path):
    topology = "version: 1\nnodes: {a: {env: {A: node}}}\nenv: {A: topology, B: topology, C: topology}"
    (node,) = planned_nodes(tmp_path, "native", "{}\nenv: {A: playbook, B: playbook}", topology)
    assert [node["env"][name] for name in "ABC"] == ["node", "playbook", "topology"]


def test_a_custom_command_runs_on_every_node(tmp_path):
    text = "version: 1\ntopology: local\nengine: custom\ncommand: x {{ rank }}/{{ nodes }} {{ head }} {{ port }}"
    nodes = plan(tmp_path, text, base="")["cells"][0]["nodes"]
    assert [node["commands"][-1][1:] for node in nodes] == [
        ["0/2", "127.0.0.11", "8000"],
        ["1/2", "127.0.0.11", "8001"],
    ]


def shipped(name):
    return describe(plan_cells(load_playbook(name)))["cells"]


def test_flashmla_crash():
    line = "vllm serve deepseek-ai/DeepSeek-V3.2-Exp --host 127.0.0.1 --port 9256 --data-parallel-size 8"
    cells = shipped("flashmla-crash")
    assert [(cell["bench"]["num_prompts"], cell["expected"]) for cell in cells] == [(8, "pass"), (1024, "crash")]
    for cell in cells:
        assert [node["commands"] for node in cell["nodes"]] == [[[*line.split(), "--enable-expert-parallel"]]]


def test_gb10_cudagraph_hang():
    line = (
        f"vllm serve /models/DeepSeek-V4-Flash {API} --tensor-parallel-size 2 --distributed-executor-backend ray "
        "--max-model-len 32768 --moe-backend marlin --kv-cache-dtype fp8_ds_mla --gpu-memory-utilization 0.78 "
        """--compilation-config '{"cudagraph_mode":"%s"}' %s"""
    )
    wanted = [("FULL_AND_PIECEWISE", "", "hang"), ("PIECEWISE", "", "pass"), ("NONE", "--enforce-eager", "pass")]
    for cell, (mode, eager, outcome) in zip(shipped("gb10-cudagraph-hang"), wanted, strict=True):
        assert [serve_argv(node) for node in cell["nodes"]] == [shlex.split(line % (mode, eager)), None]
        assert [node["env"]["VLLM_HOST_IP"] for node in cell["nodes"]] == ["<spark-a.address>", "<spark-b.address>"]
        assert cell["expected"] == outcome


def test_cutlass_mla_assert():
    dcp = "--tensor-parallel-size 2 --data-parallel-size 8 --decode-context-parallel-size 2 --enable-expert-parallel"
    wanted = [
        (EP, 8, 1024, "CUTLASS_MLA", "start_failure"),
        (EP, 8, 1024, "FLASHINFER_MLA", "pass"),
        (EP, 8, 256, "CUTLASS_MLA", "pass"),
        (EP, 8, 256, "FLASHINFER_MLA", "pass"),
        (dcp, 4, 256, "CUTLASS_MLA", "pass"),
        (dcp, 4, 1024, "CUTLASS_MLA", "start_failure"),
    ]
    *cells, skipped = shipped("cutlass-mla-assert")
    assert "dcp 3 does not divide tp 4" in skipped["reason"]
    for cell, (sizes, each, seqs, backend, outcome) in zip(cells, wanted, strict=True):
        shared = f"{sizes} --data-parallel-size-local {each} --data-parallel-address <b200-a.address>"
        lines = [f"{API} {shared} {RPC}", f"{shared} --data-parallel-start-rank {each} {RPC} --headless"]
        for node, line in zip(cell["nodes"], lines, strict=True):
            whole = f"vllm serve deepseek-ai/DeepSeek-V3.1 {line} --max-model-len 131072 --max-num-seqs {seqs}"
            assert (node["commands"], node["env"]["VLLM_ATTENTION_BACKEND"]) == ([whole.split()], backend)
        assert cell["expected"] == outcome
