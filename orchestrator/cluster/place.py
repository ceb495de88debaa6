"""Put one node on its host, in either runtime, and learn its site."""

import os
import posixpath
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from orchestrator.cluster.node import Node
from orchestrator.errors import BedError
from orchestrator.hosts.facts import Facts
from orchestrator.hosts.folder import LOCAL
from orchestrator.hosts.link import SupervisorGoneError
from orchestrator.hosts.process import ProcessRuntime
from orchestrator.imaging.software import Software
from orchestrator.plan.cells import Cell
from orchestrator.plan.rdma import choose_ports, nvlink_env, rdma_env
from orchestrator.plan.sites import memory_env, model_env
from orchestrator.spec.topology import Topology


@dataclass(frozen=True)
class Placement:
    host_gpus: list[str]
    """The node's GPUs as the host names them, which is what a claim is on."""
    gpus: tuple[str, ...]
    home: str
    env: dict[str, str]


def place(
    node: Node, topology: Topology, software: Software, cells: Sequence[Cell], say: Callable[[str], None]
) -> Placement:
    if not isinstance(node.runtime, ProcessRuntime):
        return _in_container(node, topology, software, cells, say)
    facts = node.host.facts
    home = f"{node.folder.path if topology.guarded else facts.root}/home"
    node.folder.create(home, facts.hub, ())
    node.runtime.start()
    gpus = _host_gpus(topology, node.name, node.supervisor.hello()["visible_gpus"])
    env = ({} if topology.guarded else {"HF_HOME": facts.hf_home}) | model_env(facts.hub, software.offline)
    if overlay := software.overlays.get(node.name):
        env["PYTHONPATH"] = overlay
    return Placement(gpus, tuple(gpus), home, env | ({"PWD": os.getcwd()} if node.host.local else {}))


def hardware_env(topology: Topology, interface: str, facts: Facts) -> dict[str, str]:
    """What follows from the host's RDMA ports and kind of memory."""
    gpus = facts.hardware.gpus if facts.hardware else ()
    ports = choose_ports(topology.fabric, interface, facts.hardware)
    for_nccl = nvlink_env(facts.hardware) | rdma_env(topology.fabric, ports)
    return for_nccl | memory_env(topology, any(gpu.memory_mib is None for gpu in gpus))


def container_devices(topology: Topology, facts: Facts) -> tuple[str, ...]:
    """Those that Docker's GPU request does not bring. None is required: a GB10 has no GPUDirect."""
    found = facts.hardware.devices if facts.hardware and topology.gpus else ()
    for_gpus = [device for device in found if device.startswith(("/dev/gdrdrv", "/dev/nvidia-caps-imex-channels/"))]
    return (*(facts.rdma_devices if topology.fabric != "tcp" else ()), *for_gpus)


def _in_container(
    node: Node, topology: Topology, software: Software, cells: Sequence[Cell], say: Callable[[str], None]
) -> Placement:
    from orchestrator.cluster.mounts import node_mounts, with_models
    from orchestrator.hosts import container

    facts = node.host.facts
    if topology.fabric != "tcp" and not facts.rdma_devices:
        say(f"{node.name}: the host has no /dev/infiniband, so the container gets no RDMA device")
    disk = f"{LOCAL}{facts.uid}" if facts.root_is_shared else ""
    folder = f"{disk}/{posixpath.basename(node.folder.path)}" if disk else node.folder.path
    home = f"{folder if topology.guarded else disk or facts.root}/home"
    models = node.folder.create(home, facts.hub, software.model_paths, disk)
    mounts = with_models(node, node_mounts(node, topology, folder, home, say), models, cells)
    gpus = list(map(str, topology.gpu_indexes(node.name)))
    devices = container_devices(topology, facts)
    assert software.image and isinstance(node.runtime, container.ContainerRuntime)
    spec = container.ContainerSpec(
        software.image, mounts, gpus, devices, facts.uid, facts.groups, topology.root_access, topology.guarded
    )
    node.runtime.start(spec, say)
    try:
        node.await_supervisor()
    except SupervisorGoneError:
        said = node.host.shell.run(["tail", "-n", "5", f"{node.folder.path}/supervisor.log"]).text.strip()
        raise BedError(
            f"{node.name}: the supervisor did not start in {software.image}: {said or 'it left no message'}. "
            "The image needs `python3`, 3.9 or later, on its PATH."
        ) from None
    inside = tuple(map(str, range(len(gpus))))
    return Placement(gpus, inside, container.HOME, model_env(container.MODELS, software.offline))


def _host_gpus(topology: Topology, name: str, visible: str | None) -> list[str]:
    """Under a scheduler that sets CUDA_VISIBLE_DEVICES, a count means the first of those, not of the host's."""
    indexes = topology.gpu_indexes(name)
    if not visible or isinstance(topology.nodes[name].gpus, tuple):
        return list(map(str, indexes))
    allowed = visible.split(",")
    if max(indexes, default=-1) >= len(allowed):
        raise BedError(
            f"{name}: needs {max(indexes) + 1} GPUs, but CUDA_VISIBLE_DEVICES allows only {visible}. "
            "Widen or unset it, or list the node's `gpus`."
        )
    return [allowed[index].strip() for index in indexes]
