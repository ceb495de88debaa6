"""`down`: remove every cluster of a topology that belongs to this account, with no local state."""

from dataclasses import dataclass, field

from orchestrator import interrupt
from orchestrator.cluster.find import recorded_nodes
from orchestrator.cluster.up import saved_logs_folder
from orchestrator.hosts.fanout import fan_out
from orchestrator.hosts.pool import Pool
from orchestrator.spec.topology import Topology


@dataclass
class Removal:
    removed: list[str] = field(default_factory=list)
    logs: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def down(pool: Pool, topology: Topology, grace: float) -> Removal:
    reached = pool.reach(topology)
    nodes = recorded_nodes(reached.values)
    logs = {node.record["cluster"]: saved_logs_folder(topology.name, node.record["cluster"]) for node in nodes}
    with interrupt.shielded():
        results = fan_out(nodes, lambda node: node.remove(grace, logs[node.record["cluster"]]))
    unreached = [f"{name} was not cleaned up. {error}" for name, error in reached.errors.items()]
    return Removal(
        removed=[node.name for node in results.values],
        logs=[str(folder) for folder in logs.values() if folder.exists()],
        problems=unreached + results.problems,
    )
