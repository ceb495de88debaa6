"""Find a topology's clusters again from what the hosts hold."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from orchestrator.cluster.node import Holder, Node
from orchestrator.errors import OrchestratorError
from orchestrator.hosts.fanout import fan_out
from orchestrator.hosts.link import SupervisorGoneError
from orchestrator.hosts.pool import Host
from orchestrator.imaging.software import Software
from orchestrator.plan.cells import cluster_description
from orchestrator.spec.topology import Topology


@dataclass
class Found:
    """One cluster's nodes, live or not."""

    id: str
    nodes: dict[str, Node] = field(default_factory=dict)
    hellos: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The answer of each live supervisor."""
    silent: dict[str, OrchestratorError] = field(default_factory=dict)
    """Nodes that may be running, but gave no answer."""

    @property
    def record(self) -> dict[str, Any]:
        return next(iter(self.nodes.values())).record

    def offers(self, topology: Topology, software: Software) -> bool:
        """Whether its nodes are what a run would start for itself."""
        mounted = set(software.model_paths) <= set(self.record["model_paths"])
        same = (self.record["software"], self.record["description"]) == (software.key, cluster_description(topology))
        return mounted and same


def recorded_nodes(hosts: Mapping[str, Host], holder: Holder | None = None) -> list[Node]:
    """Two names for one host yield its nodes once."""
    folders = {
        (host.facts.hostname, path): (host, path, record)
        for host in hosts.values()
        for path, record in host.facts.records.items()
    }
    return [Node(host, path, record, holder) for host, path, record in folders.values()]


def find_clusters(hosts: Mapping[str, Host], holder: Holder | None = None) -> list[Found]:
    """The most relevant first: a live one from `up`, then live ones from runs, then dead ones, newest first."""
    nodes = recorded_nodes(hosts, holder)
    answers = fan_out(nodes, lambda node: node.link.call("hello"))
    clusters: dict[str, Found] = {}
    for node in nodes:
        found = clusters.setdefault(node.record["cluster"], Found(node.record["cluster"]))
        found.nodes[node.name] = node
        if node in answers.values:
            found.hellos[node.name] = answers.values[node]
        elif not isinstance(answers.errors[node], SupervisorGoneError):
            found.silent[node.name] = answers.errors[node]
    return sorted(
        clusters.values(),
        key=lambda found: (bool(found.hellos), found.record["kind"] == "up", found.record["since"]),
        reverse=True,
    )


def standing(clusters: list[Found]) -> Found | None:
    """The cluster that `up` left, if any of it runs."""
    return next((one for one in clusters if one.record["kind"] == "up" and (one.hellos or one.silent)), None)
