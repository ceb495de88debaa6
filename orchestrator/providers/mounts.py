"""What a node's container sees of its host."""

from collections.abc import Sequence

from orchestrator.hosts.facts import Facts
from orchestrator.hosts.runtime import MODELS
from orchestrator.hosts.shell import Shell
from orchestrator.plan.cells import Cell
from orchestrator.plan.mounts import cache_folders, model_folders
from orchestrator.providers.links import link_mounts
from orchestrator.spec.topology import Mount, Topology


def own_mounts(topology: Topology, node: str, facts: Facts) -> list[Mount]:
    """Return the mounts that the files name."""
    named = (*topology.mounts, *topology.nodes[node].mounts)
    return [mount.model_copy(update={"source": facts.expand(mount.source)}) for mount in named]


def seen_mounts(topology: Topology, node: str, facts: Facts) -> list[list[str]] | None:
    return [[one.target, one.source] for one in own_mounts(topology, node, facts)] if topology.isolated else None


def with_models(shell: Shell, mounts: Sequence[Mount], paths: Sequence[str], cells: Sequence[Cell]) -> list[Mount]:
    """Add the models at these paths of the host, and whatever the links of the cells' models lead to."""
    own = (Mount(source=path, target=path, read_only=True) for path in paths)
    whole = list({mount.target: mount for mount in (*own, *mounts)}.values())
    cached = [f"{MODELS}/{folder}" for cell in cells for folder in cache_folders(cell)]
    models = [*paths, *(path for cell in cells for path in model_folders(cell)), *cached]
    return whole + link_mounts(shell, models, whole)
