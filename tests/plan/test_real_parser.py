"""Real vLLM reads every planned command line as the plan means it."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from orchestrator import paths
from orchestrator.engines import load_playbook
from orchestrator.hosts.facts import gather
from orchestrator.hosts.pool import Host, Pool
from orchestrator.imaging.environment import ensure_environment
from orchestrator.imaging.recipe import make_recipe
from orchestrator.plan.commands import plan_cells, plan_server
from orchestrator.plan.sites import assumed_sites
from orchestrator.progress import Progress
from tests.plan.launches import LAUNCHES, TOPOLOGY, H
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


@pytest.mark.vllm
def test_vllm_parses_every_planned_command(tmp_path):
    write(tmp_path, TOPOLOGY, "t.yaml")
    named = [(path.stem, plan_cells(load_playbook(str(path)))) for path in paths.shipped("playbooks").glob("*.yaml")]
    for name, (launcher, serve, *_) in (LAUNCHES | {"switches": SWITCHES}).items():
        text = f"version: 1\ntopology: t\nmodel: /m\nlauncher: {launcher}\nserve: {serve}"
        named.append((name, cells(tmp_path, text, base="")))
    planned = [
        (name, cell, rank, job.argv)
        for name, found in named
        for cell in found
        if not cell.skip_reason and cell.settings.engine == "vllm"
        for rank, job in enumerate(plan_server(cell, assumed_sites(cell.topology)).of_role("serve").values())
    ]
    with Pool() as pool:
        here = Host(pool.local, gather(pool.local, "parser", str(paths.home())), pool)
        python = ensure_environment(here, make_recipe(version="0.32.0", cpu=True), Progress())
    source, result = write(tmp_path, json.dumps([argv for *_, argv in planned]), "argv.json"), tmp_path / "parsed.json"
    subprocess.run(
        [python, Path(__file__).with_name("parse_with_vllm.py"), source, result],
        env=os.environ | {"HF_HUB_OFFLINE": "1", "VLLM_NO_USAGE_STATS": "1"},
        check=True,
    )
    for (name, cell, rank, _), parsed in zip(planned, json.loads(result.read_text()), strict=True):
        sizes = cell.topology.parallelism
        wanted = {
            "model_tag": cell.settings.model,
            "tensor_parallel_size": sizes.tp,
            "pipeline_parallel_size": sizes.pp,
            "data_parallel_size": sizes.dp,
            "decode_context_parallel_size": sizes.dcp,
            "enable_expert_parallel": sizes.expert_parallel,
            "headless": rank > 0,
            **{flag.replace("-", "_"): value for flag, value in cell.settings.serve.items()},
            **{key: values[rank] for key, values in PLACEMENT.get(name, {}).items()},
        }
        assert {key: parsed[key] for key in wanted} == wanted, f"{name}, cell {cell.id}, node {rank}"
