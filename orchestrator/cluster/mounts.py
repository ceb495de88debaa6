"""What a node's container sees of its host, and whether Docker may mount it."""

from collections.abc import Callable, Sequence

from orchestrator.cluster.links import link_mounts
from orchestrator.cluster.node import Node
from orchestrator.errors import BedError
from orchestrator.hosts import container
from orchestrator.hosts.pool import Host
from orchestrator.plan.cells import Cell
from orchestrator.plan.mounts import cache_folders, model_folders, model_paths
from orchestrator.spec.topology import Mount, Topology


def check_mounts(name: str, host: Host, topology: Topology, cells: Sequence[Cell]) -> None:
    """Refuse a node's folders that are closed to Docker, before an image or a model is shipped for nothing."""
    facts = host.facts
    paths = [facts.expand(mount.source) for mount in (*topology.mounts, *topology.nodes[name].mounts)]
    paths += [path for cell in cells for path in model_paths(cell)]
    paths += [facts.hub] * any(map(cache_folders, cells))
    if closed := [path for path in dict.fromkeys(paths) if container.is_closed(host.docker, path)]:
        raise BedError(f"{name}: Docker may not reach {', '.join(closed)}. {container.CLOSED_REMEDY}")


def node_mounts(node: Node, topology: Topology, folder: str, home: str, say: Callable[[str], None]) -> list[Mount]:
    """Return the mounts other than those of models that are given by their paths."""
    facts = node.host.facts
    mounts = [
        *(
            mount.model_copy(update={"source": facts.expand(mount.source)})
            for mount in (*topology.mounts, *topology.nodes[node.name].mounts)
        ),
        Mount(source=folder, target=container.NODE_FOLDER),
        Mount(source=home, target=container.HOME),
    ]
    hub = facts.hub
    if container.is_closed(node.host.docker, hub):  # No cell names a model in it, or the run would have been refused.
        hub = f"{home}/models"
        node.host.shell.script(f"create {hub}", 'mkdir -p "$1"', hub)
        say(f"{node.name}: Docker may not reach {facts.hub}, so the container's model cache is {hub}")
    return [*mounts, Mount(source=hub, target=container.MODELS, read_only=topology.guarded)]


def with_models(node: Node, mounts: Sequence[Mount], paths: Sequence[str], cells: Sequence[Cell]) -> list[Mount]:
    """Add the models at these paths of the host, and whatever the links of the cells' models lead to."""
    own = (Mount(source=path, target=path, read_only=True) for path in paths)
    whole = list({mount.target: mount for mount in (*own, *mounts)}.values())
    cached = [f"{container.MODELS}/{folder}" for cell in cells for folder in cache_folders(cell)]
    models = [*paths, *(path for cell in cells for path in model_folders(cell)), *cached]
    return whole + link_mounts(node.host.shell, models, whole)
