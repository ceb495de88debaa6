"""`down`: remove every cluster of a topology that belongs to this account, with no local state."""

from dataclasses import dataclass, field

from orchestrator import interrupt
from orchestrator.cluster.find import recorded_nodes
from orchestrator.cluster.node import Node, whoami
from orchestrator.cluster.up import saved_logs_folder
from orchestrator.errors import BedError
from orchestrator.hosts.fanout import fan_out
from orchestrator.hosts.folder import NodeFolder
from orchestrator.hosts.pool import Host, Pool
from orchestrator.spec.topology import Topology


@dataclass
class Removal:
    removed: list[str] = field(default_factory=list)
    logs: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def down(pool: Pool, topology: Topology, grace: float, force: bool = False) -> Removal:
    reached = pool.reach(topology)
    nodes = recorded_nodes(reached.values)
    hosts = dict.fromkeys(reached.values.values()) if topology.runtime == "docker" else ()
    unrecorded = fan_out(hosts, lambda host: _containers_without_folder(host, topology))
    nodes += [node for found in unrecorded.values.values() for node in found]
    logs = {node.record["cluster"]: saved_logs_folder(topology.name, node.record["cluster"]) for node in nodes}

    def remove(node: Node) -> None:
        if not force:
            _refuse_if_anothers(node)
        node.remove(grace, logs[node.record["cluster"]])

    with interrupt.shielded():
        results = fan_out(nodes, remove)
        taken = {node.folder.path for node in nodes}
        swept = fan_out(dict.fromkeys(reached.values.values()), lambda host: _delete_stubs(host, taken))
    unreached = [f"{name} was not cleaned up. {error}" for name, error in reached.errors.items()]
    return Removal(
        removed=[node.name for node in results.values],
        logs=[str(folder) for folder in logs.values() if folder.exists()],
        problems=list(dict.fromkeys(unreached + unrecorded.problems + results.problems + swept.problems)),
    )


def _containers_without_folder(host: Host, topology: Topology) -> list[Node]:
    from orchestrator.hosts.container import labelled

    records = labelled(host.docker, topology.name, host.facts.uid)
    ours = host.facts.clusters_folder(topology.name) + "/"
    return [
        Node(host, path, record)
        for path, record in records.items()
        if path not in host.facts.records and path == f"{ours}{record['cluster']}.{record['node']}"
    ]


def _delete_stubs(host: Host, taken: set[str]) -> None:
    """Nothing is started from a folder before its record is whole."""
    for path in set(host.facts.stubs) - taken:
        NodeFolder(host.shell, path, {}).delete()


def _refuse_if_anothers(node: Node) -> None:
    """People share accounts. A run that someone else is driving right now is not ours to end."""
    try:
        hello = node.link.call("hello")
    except BedError:
        return
    if hello["attached"] and hello["held_by"]["owner"] != whoami():
        raise BedError(
            f"{node.name}: left running, because {hello['held_by']['owner']} has been using it since "
            f"{hello['held_by']['since']} and is still connected. Pass --force to end it anyway."
        )
