"""Real SGLang and its router read every planned command line as the plan means it, and `doctor` asks them too."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from orchestrator import paths
from orchestrator.doctor.inside import flags
from orchestrator.engines import load_playbook
from orchestrator.plan.commands import plan_cells, plan_server
from orchestrator.plan.sites import assumed_sites
from tests.plan.launches import TOPOLOGY, H, W, assert_routes
from tests.support import sglang_env
from tests.support.planning import cells, write

pytestmark = [pytest.mark.sglang, pytest.mark.timeout(900)]

CONFIG = {
    "architectures": ["Qwen3MoeForCausalLM"],
    "model_type": "qwen3_moe",
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "num_hidden_layers": 8,
    "num_experts": 128,
}
DEFAULTS = dict.fromkeys(("tp_size", "pp_size", "dp_size", "attn_dp_size", "dcp_size", "ep_size", "nnodes"), 1)
GPUS, RDMA, CPUS = "t", "rdma", "local"
SPLIT = "roles: {prefill: {parallelism: {tp: 2}}, decode: {parallelism: {tp: 1}}}"
# The topology, the playbook, and by role what its commands must mean beside DEFAULTS.
LAYOUTS = [
    (GPUS, "", {"serve": {"enable_metrics": True}}),
    (GPUS, "parallelism: {tp: 8}", {"serve": {"tp_size": 8}}),
    (GPUS, "parallelism: {tp: 16}", {"serve": {"tp_size": 16, "nnodes": 2, "dist_init_addr": f"{H}:29501"}}),
    (GPUS, "parallelism: {tp: 2, pp: 4}", {"serve": {"tp_size": 2, "pp_size": 4}}),
    (GPUS, "parallelism: {tp: 8, pp: 2}", {"serve": {"tp_size": 8, "pp_size": 2, "nnodes": 2}}),
    (GPUS, "parallelism: {tp: 4, pp: 4}", {"serve": {"tp_size": 4, "pp_size": 4, "nnodes": 2}}),
    (GPUS, "parallelism: {tp: 2, dp: 4}", {"serve": {"tp_size": 2, "dp_size": 4}}),
    (GPUS, "parallelism: {tp: 8, dp: 2}", {"serve": {"tp_size": 16, "attn_dp_size": 2, "nnodes": 2}}),
    (GPUS, "parallelism: {tp: 8, expert_parallel: true}", {"serve": {"tp_size": 8, "ep_size": 8}}),
    (GPUS, "parallelism: {dp: 8, expert_parallel: true}", {"serve": {"tp_size": 8, "attn_dp_size": 8, "ep_size": 8}}),
    (
        GPUS,
        "parallelism: {tp: 2, dp: 8, expert_parallel: true}",
        {"serve": {"tp_size": 16, "attn_dp_size": 8, "ep_size": 16, "nnodes": 2}},
    ),
    (GPUS, "parallelism: {tp: 8, dcp: 2}", {"serve": {"tp_size": 8, "dcp_size": 2}}),
    (
        GPUS,
        "parallelism: {tp: 8, dp: 2, dcp: 2}",
        {"serve": {"tp_size": 16, "attn_dp_size": 2, "dcp_size": 2, "nnodes": 2}},
    ),
    (
        GPUS,
        "serve: {max-model-len: 512, max-num-seqs: 8, max-num-batched-tokens: 256, gpu-memory-utilization: 0.5,"
        " seed: 3, enforce-eager: true, enable-prefix-caching: false, trust-remote-code: false}",
        {
            "serve": {"context_length": 512, "max_running_requests": 8, "chunked_prefill_size": 256}
            | {"mem_fraction_static": 0.5, "random_seed": 3, "disable_radix_cache": True, "trust_remote_code": False}
            | {"disable_decode_cuda_graph": True, "disable_prefill_cuda_graph": True}
        },
    ),
    (
        GPUS,
        "serve: sglang serve --model-path /m --tp 16 --attn-dp-size 4 --ep 16 --chunked-prefill-size -1",
        {"serve": {"tp_size": 16, "attn_dp_size": 4, "ep_size": 16, "nnodes": 2, "chunked_prefill_size": -1}},
    ),
    (
        GPUS,
        "serve: python -m sglang.launch_server --model /m --tp 8 --dp 8 --enable-dp-attention --disable-cuda-graph",
        {"serve": {"tp_size": 8, "attn_dp_size": 8, "disable_decode_cuda_graph": True}},
    ),
    (GPUS, "serve: --tp 4 --dp 2 --ep-size 2", {"serve": {"tp_size": 4, "dp_size": 2, "ep_size": 2}}),
    (CPUS, "", {"serve": {"tp_size": 2, "nnodes": 2}}),
    (
        CPUS,
        SPLIT,
        {
            "prefill": {"tp_size": 2, "nnodes": 2, "disaggregation_transfer_backend": "mooncake_tcp"},
            "decode": {"disaggregation_decode_retraction_backup": "cpu_tensor"},
        },
    ),
    (GPUS, SPLIT, {"prefill": {"tp_size": 2}, "decode": {"disaggregation_transfer_backend": "mooncake_tcp"}}),
    (
        RDMA,
        "roles: {prefill: {replicas: 2, parallelism: {tp: 2, pp: 2}}, decode: {serve: --tp 8 --attn-dp-size 4},"
        " router: {serve: {policy: round_robin}}}",
        {
            "prefill": {"tp_size": 2, "pp_size": 2, "disaggregation_ib_device": "mlx5_0,mlx5_1"},
            "decode": {"tp_size": 8, "attn_dp_size": 4, "disaggregation_transfer_backend": "mooncake"},
            "router": {"policy": "round_robin"},
        },
    ),
    (GPUS, "roles: {serve: {replicas: 4, parallelism: {tp: 4}}}", {"serve": {"tp_size": 4}}),
]
WIDE = {"tp_size": 8, "attn_dp_size": 8, "ep_size": 8, "moe_a2a_backend": "deepep"}
SHIPPED = {"prefill": WIDE | {"deepep_mode": "normal"}, "decode": WIDE | {"deepep_mode": "low_latency"}}
MISTAKES = """\
version: 1
topology: local
engine: sglang
model: {model}
parallelism: {{tp: 1}}
serve:
  max-model-len: long
engines:
  sglang:
    serve: {{contxt-length: 5}}
roles:
  prefill: {{}}
  decode:
    serve: {{show-time-cost: true}}
  router:
    serve: {{policy: fair}}
matrix:
  include:
  - {{}}
  - roles: null
    serve.max-model-len: 512
    serve.contxt-length: null
    serve.retraction-policy: priority
"""


@pytest.fixture(scope="module")
def asked(tmp_path_factory):
    """One process reads everything, since importing SGLang takes far longer than the rest."""
    folder = tmp_path_factory.mktemp("sglang")
    model = str(Path(write(folder, json.dumps(CONFIG), "model/config.json")).parent)
    write(folder, TOPOLOGY, "t.yaml")
    write(folder, TOPOLOGY + "fabric: infiniband\nenv: {NCCL_IB_HCA: '=mlx5_0:1,mlx5_1:1'}", "rdma.yaml")
    named = [
        (cells(folder, text, f"version: 1\ntopology: {topology}\nengine: sglang\nmodel: /m\n")[0], meant)
        for topology, text, meant in LAYOUTS
    ]
    shipped = [
        cell for path in paths.shipped("playbooks").glob("*.yaml") for cell in plan_cells(load_playbook(str(path)))
    ]
    named += [(cell, SHIPPED) for cell in shipped if cell.settings.engine == "sglang"][:1]
    plans = [(plan_server(cell, assumed_sites(cell.topology)).server_jobs, meant) for cell, meant in named]
    book = load_playbook(write(folder, MISTAKES.format(model=model), "wrong.yaml"))
    wrong = plan_cells(book)
    planned = flags.commands_of(wrong, assumed_sites(wrong[0].topology), book)
    request = {
        "model": model,
        "argvs": [job.argv for jobs, _ in plans for job in jobs],
        "commands": [one.command | {"connector": None} for one in planned],  # It needs libraries of the system.
    }
    source, result = write(folder, json.dumps(request), "asked.json"), folder / "parsed.json"
    subprocess.run(
        [sglang_env.build() / "bin/python", Path(__file__).with_name("parse_with_sglang.py"), source, result],
        env=os.environ | {"HF_HUB_OFFLINE": "1", "SGLANG_HOST_IP": "127.0.0.1", "DO_NOT_TRACK": "1"},
        check=True,
    )
    found = json.loads(result.read_text())
    return plans, found["parsed"], list(flags.judge("head", planned, found["answer"]))


def test_sglang_takes_every_planned_command_as_it_is_meant(asked):
    plans, every, _ = asked
    assert len(plans) == len(LAYOUTS) + 1 and {H, W} <= {one["host"] for one in every}
    rest = iter(every)
    for jobs, meant in plans:
        read = [(job, next(rest)) for job in jobs]
        for job, parsed in read:
            wanted = meant.get(job.role, {})
            if job.role != "router":
                rank = [one.node for one in jobs if one.name == job.name].index(job.node)
                mode = "null" if job.role == "serve" else job.role
                wanted = DEFAULTS | {"node_rank": rank, "disaggregation_mode": mode} | wanted
            assert {key: parsed[key] for key in wanted} == wanted, job.argv
        if jobs[-1].role == "router":
            assert_routes(read, lambda parsed: parsed["disaggregation_bootstrap_port"])
            assert read[-1][1]["pd_disaggregation"] == ("prefill" in meant)


def test_doctor_blames_the_line_and_the_name_that_were_written(asked):
    found = {(one.place.rpartition(":")[2], one.fact.partition(": ")[0]): one for one in asked[2]}
    in_roles = [(line, role) for line in ("7", "10") for role in ("prefill", "decode")]
    plain = ("23", "SGLang 1.0.1 refuses the flags")
    assert found.keys() == {*in_roles, ("14", "decode"), ("16", "router"), plain}
    assert "`max-model-len` becomes --context-length" in found["7", "decode"].fact
    assert "Write --context-length" in found["10", "prefill"].remedy
    assert "removed in SGLang 1.0" in found["14", "decode"].fact
    assert "invalid choice" in found["16", "router"].fact
    assert "requires --enable-priority-scheduling" in found[plain].fact
