"""Put one node on its host, in either runtime."""

import posixpath

from orchestrator.errors import BedError
from orchestrator.hosts.facts import Facts
from orchestrator.hosts.folder import LOCAL
from orchestrator.hosts.link import SupervisorGoneError
from orchestrator.hosts.process import ProcessRuntime
from orchestrator.hosts.runtime import HOME, MODELS
from orchestrator.plan.sites import model_env
from orchestrator.providers.base import Launch, Placement
from orchestrator.providers.mounts import with_models
from orchestrator.providers.node import Node
from orchestrator.providers.processes import process_env, visible_gpus
from orchestrator.spec.topology import Topology


def place(node: Node, launch: Launch) -> Placement:
    if not isinstance(node.runtime, ProcessRuntime):
        return _in_container(node, launch)
    facts, topology = node.host.facts, launch.topology
    home = f"{node.folder.path if topology.guarded else facts.root}/home"
    node.folder.create(home, facts.hub, ())
    node.runtime.start()
    gpus = visible_gpus(topology, node.name, node.supervisor.hello()["visible_gpus"])
    launch.keep_alive(node)
    return Placement(gpus, tuple(gpus), home, process_env(launch, node.name, facts, node.host.local))


def container_devices(topology: Topology, facts: Facts) -> tuple[str, ...]:
    """Those that Docker's GPU request does not bring. None is required: a GB10 has no GPUDirect."""
    found = facts.hardware.devices if facts.hardware and topology.gpus else ()
    for_gpus = [device for device in found if device.startswith(("/dev/gdrdrv", "/dev/nvidia-caps-imex-channels/"))]
    return (*(facts.rdma_devices if topology.fabric != "tcp" else ()), *for_gpus)


def _in_container(node: Node, launch: Launch) -> Placement:
    from orchestrator.hosts import container
    from orchestrator.providers.hosts.mounts import node_mounts

    facts, topology, software, say = node.host.facts, launch.topology, launch.software, launch.progress.say
    if topology.fabric != "tcp" and not facts.rdma_devices:
        say(f"{node.name}: the host has no /dev/infiniband, so the container gets no RDMA device")
    disk = f"{LOCAL}{facts.uid}" if facts.root_is_shared else ""
    folder = f"{disk}/{posixpath.basename(node.folder.path)}" if disk else node.folder.path
    home = f"{folder if topology.guarded else disk or facts.root}/home"
    models = node.folder.create(home, facts.hub, software.model_paths, disk)
    mounts = with_models(node.host.shell, node_mounts(node, topology, folder, home, say), models, launch.cells)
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
    launch.keep_alive(node)
    inside = tuple(map(str, range(len(gpus))))
    return Placement(gpus, inside, HOME, model_env(MODELS, software.offline))
