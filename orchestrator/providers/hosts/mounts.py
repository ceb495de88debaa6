"""The mounts of a Docker container, and whether Docker may make them."""

from collections.abc import Callable, Sequence

from orchestrator.errors import BedError
from orchestrator.hosts import container
from orchestrator.hosts.pool import Host
from orchestrator.hosts.runtime import HOME, MODELS, NODE_FOLDER
from orchestrator.plan.cells import Cell
from orchestrator.plan.mounts import cache_folders, model_paths
from orchestrator.providers.mounts import own_mounts
from orchestrator.providers.node import Node
from orchestrator.spec.topology import Mount, Topology


def check_mounts(name: str, host: Host, topology: Topology, cells: Sequence[Cell]) -> None:
    """Refuse a node's folders that are closed to Docker, before an image or a model is shipped for nothing."""
    facts = host.facts
    paths = [mount.source for mount in own_mounts(topology, name, facts)]
    paths += [path for cell in cells for path in model_paths(cell)]
    paths += [facts.hub] * any(map(cache_folders, cells))
    if closed := [path for path in dict.fromkeys(paths) if container.is_closed(host.docker, path)]:
        raise BedError(f"{name}: Docker may not reach {', '.join(closed)}. {container.CLOSED_REMEDY}")


def node_mounts(node: Node, topology: Topology, folder: str, home: str, say: Callable[[str], None]) -> list[Mount]:
    """Return the mounts other than those of models that are given by their paths."""
    facts = node.host.facts
    mounts = [
        *own_mounts(topology, node.name, facts),
        Mount(source=folder, target=NODE_FOLDER),
        Mount(source=home, target=HOME),
    ]
    hub = facts.hub
    if container.is_closed(node.host.docker, hub):  # No cell names a model in it, or the run would have been refused.
        hub = f"{home}/models"
        node.host.shell.script(f"create {hub}", 'mkdir -p "$1"', hub)
        say(f"{node.name}: Docker may not reach {facts.hub}, so the container's model cache is {hub}")
    return [*mounts, Mount(source=hub, target=MODELS, read_only=topology.guarded)]
