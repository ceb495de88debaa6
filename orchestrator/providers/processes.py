"""What a node needs that runs straight on its host, with no container."""

import os

from orchestrator.errors import BedError
from orchestrator.hosts.facts import Facts
from orchestrator.plan.sites import model_env
from orchestrator.providers.base import Launch
from orchestrator.spec.topology import Topology


def process_env(launch: Launch, name: str, facts: Facts, local: bool) -> dict[str, str]:
    env = ({} if launch.topology.guarded else {"HF_HOME": facts.hf_home}) | model_env(
        facts.hub, launch.software.offline
    )
    if overlay := launch.software.overlays.get(name):
        env["PYTHONPATH"] = overlay
    return env | ({"PWD": os.getcwd()} if local else {})


def visible_gpus(topology: Topology, name: str, visible: str | None) -> list[str]:
    """Under a scheduler that sets CUDA_VISIBLE_DEVICES, a count means the first of those, not of the host's."""
    indexes = topology.gpu_indexes(name)
    if not visible or isinstance(topology.nodes[name].gpus, tuple):
        return list(map(str, indexes))
    allowed = visible.split(",")
    if max(indexes, default=-1) >= len(allowed):
        remedy = "Lower `gpus.per_node`" if topology.allocated else "Widen or unset it, or list the node's `gpus`"
        raise BedError(
            f"{name}: needs {max(indexes) + 1} GPUs, but CUDA_VISIBLE_DEVICES allows only {visible}. {remedy}."
        )
    return [allowed[index].strip() for index in indexes]
