"""Real vLLM and its router read every planned command line as the plan means it."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from orchestrator import paths
from orchestrator.engines import load_playbook
from orchestrator.hosts.pool import Pool
from orchestrator.imaging.software import provide
from orchestrator.plan.commands import plan_cells, plan_server
from orchestrator.plan.sites import assumed_sites
from orchestrator.progress import Progress
from tests.plan.launches import LAUNCHES, TOPOLOGY, H, assert_routes
from tests.support.planning import cells, write

# What places each node, as (the head's, the other node's).
PLACEMENT = {
    "tp-pp-ray": {"distributed_executor_backend": ["ray"], "nnodes": [1]},
    "tp-pp-native": {"nnodes": [2, 2], "node_rank": [0, 1], "master_addr": [H, H], "master_port": [29501, 29501]},
    "dp-one-node": {"data_parallel_size_local": [None]},
    "dp-native": {"data_parallel_start_rank": [None, 8], "api_server_count": [2, None]},
    "dp-short-form": {"data_parallel_size_local": [8, 8], "data_parallel_address": [H, H]},
    "dp-ray": {"data_parallel_backend": ["ray"], "data_parallel_size_local": [8]},
    "dp-chosen-local-size": {"data_parallel_start_rank": [None, 4], "data_parallel_rpc_port": [29550, 29550]},
    "dcp": {"nnodes": [2, 2], "node_rank": [0, 1]},
    "switches": {"disable_log_stats": [False], "enable_prefix_caching": [False]},
}
SWITCHES = ("native", "{disable-log-stats: false, enable-prefix-caching: off, served-model-name: [a, b], seed: -1}")
ROLES = (
    "{prefill: {replicas: 2, parallelism: {tp: 4}}, decode: {parallelism: {dp: 8}, serve: {max-num-seqs: 8}}}",
    "{prefill: {serve: -tp 4 -pp 2}, decode: {serve: -tp 8 -dcp 2}, router: {serve: {policy: random}}}",
    "{serve: {replicas: 4, parallelism: {tp: 4}}}",
    "{serve: {parallelism: {dp: 16}}}",
    "{serve: {parallelism: {tp: 16}}}",
)
KV_ROLES = {"prefill": "kv_producer", "decode": "kv_consumer"}


@pytest.mark.vllm
@pytest.mark.timeout(900)
def test_vllm_and_its_router_parse_every_planned_command(tmp_path):
    write(tmp_path, TOPOLOGY, "t.yaml")
    base = "version: 1\ntopology: t\nmodel: /m\n"
    named = [(path.stem, plan_cells(load_playbook(str(path)))) for path in paths.shipped("playbooks").glob("*.yaml")]
    for name, (launcher, serve, *_) in (LAUNCHES | {"switches": SWITCHES}).items():
        named.append((name, cells(tmp_path, f"launcher: {launcher}\nserve: {serve}", base)))
    named += [(roles, cells(tmp_path, f"roles: {roles}", base)) for roles in ROLES]
    planned = [
        (name, cell, plan_server(cell, assumed_sites(cell.topology)).server_jobs)
        for name, found in named
        for cell in found
        if not cell.skip_reason and cell.settings.engine == "vllm"
    ]
    split = plan_cells(load_playbook("cpu-prefill-decode"))[0].topology  # Its environment has the router too.
    with Pool() as pool:
        python = provide(split, pool.reach(split).unwrap(), [], Progress()).pythons[split.head]
    argvs = [job.argv for *_, jobs in planned for job in jobs]
    source, result = write(tmp_path, json.dumps(argvs), "argv.json"), tmp_path / "parsed.json"
    subprocess.run(
        [python, Path(__file__).with_name("parse_with_vllm.py"), source, result],
        env=os.environ | {"HF_HUB_OFFLINE": "1", "VLLM_NO_USAGE_STATS": "1"},
        check=True,
    )
    rest = iter(json.loads(result.read_text()))
    for name, whole, jobs in planned:
        read = [(job, next(rest)) for job in jobs]
        for job, parsed in read:
            cell, rank = whole.of_role(job.role), [one.node for one in jobs if one.name == job.name].index(job.node)
            wanted = {flag.replace("-", "_"): value for flag, value in cell.settings.serve.items()}
            if job.role == "router":
                assert_routes(read)
                wanted["vllm_pd_disaggregation"] = "prefill" in whole.settings.roles
            else:
                wanted = _meant(cell, job.role, rank) | wanted
                wanted |= {key: values[rank] for key, values in PLACEMENT.get(name, {}).items()}
            assert {key: parsed[key] for key in wanted} == wanted, f"{name}, cell {cell.id}, {job.name} on {job.node}"


def _meant(cell, role, rank):
    sizes = cell.topology.parallelism
    return {
        "model_tag": cell.settings.model,
        "tensor_parallel_size": sizes.tp,
        "pipeline_parallel_size": sizes.pp,
        "data_parallel_size": sizes.dp,
        "decode_context_parallel_size": sizes.dcp,
        "enable_expert_parallel": sizes.expert_parallel,
        "headless": rank > 0,
        **({"kv_connector": "NixlConnector", "kv_role": KV_ROLES[role]} if role in KV_ROLES else {}),
    }
