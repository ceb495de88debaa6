"""A cell and its topology without what belongs to one user's hosts: addresses, mounts, secrets and data."""

from orchestrator.engines import ENGINES
from orchestrator.plan.cells import Cell
from orchestrator.plan.flat import Flat, flatten
from orchestrator.secrets import HIDDEN, hide_data
from orchestrator.spec.topology import Topology

_OF_THE_SITE = {"CUDA_VISIBLE_DEVICES", "HF_HOME", "HF_HUB_CACHE", "HF_ENDPOINT"} | {
    name for engine in ENGINES.values() for name in (*engine.traits.per_node_variables, engine.traits.address_variable)
}
_OF_A_DATA_SET = ("dataset-name", "dataset-path", "custom-output-len", "sharegpt-output-len", "skip-chat-template")


def portable_playbook(cell: Cell, revisions: dict[str, str]) -> tuple[Flat, list[str]]:
    """Return a playbook's data for the cell, and a note for each thing that was left out."""
    data, topology = flatten(cell), cell.topology
    env, serve = topology.env | data.get("env", {}), data.get("serve", {})
    named = [name for name, value in (env | serve).items() if hide_data(value, name) == HIDDEN]
    private = sorted({*named, *data.pop("secrets", ())})
    local = {name for name in env if name in _OF_THE_SITE or name.upper().endswith("_PROXY")}
    local |= {name for node in topology.nodes.values() for name in node.env}
    data["env"] = {name: value for name, value in env.items() if name not in private and name not in local}
    data["serve"] = {name: value for name, value in serve.items() if name not in (*private, "host")}
    if cell.engine.traits.managed and (commit := revisions.get(str(cell.settings.model))):
        data["serve"]["revision"] = commit
    data["bench"] = {key: value for key, value in data["bench"].items() if key not in _OF_A_DATA_SET}
    if cell.settings.bench.dataset and cell.settings.bench.tool == "vllm":
        del data["bench"]["ignore-eos"]
    data.pop("mounts", None)
    mounts = [mount.target for mount in topology.all_mounts]
    left_out = {"secrets": private, "variables of the reporter's hosts": sorted(local), "mounts": mounts}
    return data, [f"These {what} are left out: {', '.join(names)}." for what, names in left_out.items() if names]


def portable_topology(topology: Topology) -> dict[str, object]:
    """Return a topology's data with only its shape: nodes, GPUs, fabric and runtime."""
    data = topology.model_dump(mode="json", exclude_defaults=True, include={"gpus", "fabric", "runtime", "base_image"})
    counts = {name: len(topology.gpu_indexes(name)) for name in topology.nodes}
    usual = topology.gpus.per_node if topology.gpus else 0
    return {"nodes": {name: {} if count == usual else {"gpus": count} for name, count in counts.items()}, **data}
