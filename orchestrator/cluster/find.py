"""Find a topology's clusters again from what the hosts hold."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, cast

from orchestrator.cluster.node import Node
from orchestrator.cluster.origin import Origin, origin_of
from orchestrator.errors import OrchestratorError
from orchestrator.hosts.fanout import Results, fan_out
from orchestrator.hosts.link import SupervisorGoneError
from orchestrator.hosts.lost import survey
from orchestrator.hosts.pool import Host
from orchestrator.imaging.software import Software
from orchestrator.node.protocol import VERSION, Handover, Hello, Holder, NodeRecord
from orchestrator.plan.cells import cluster_description
from orchestrator.spec.topology import Topology


@dataclass
class FoundCluster:
    """One cluster's nodes, live or not."""

    id: str
    nodes: dict[str, Node] = field(default_factory=dict)
    hellos: dict[str, Hello] = field(default_factory=dict)
    """The answer of each live supervisor."""
    silent: dict[str, OrchestratorError] = field(default_factory=dict)
    """Nodes that may be running, but gave no answer."""

    @property
    def record(self) -> NodeRecord:
        return next(iter(self.nodes.values())).record

    @property
    def origin(self) -> Origin:
        return Origin.of(self.record)

    @property
    def handover(self) -> Handover:
        return next((hello["handover"] for hello in self.hellos.values()), Handover())

    @property
    def protocol(self) -> int:
        return next((hello["protocol"] for hello in self.hellos.values()), VERSION)

    @property
    def live(self) -> bool:
        return bool(self.hellos) or any(node.lost for node in self.nodes.values())

    def describe(self) -> str:
        record, source = self.record, f" from {self.origin.file}" if self.origin.file else ""
        return f"started by {record['owner']} with `{record['kind']}` at {record['since']}{source}"

    def as_json(self) -> dict[str, object]:
        known = {key: self.record.get(key) for key in ("kind", "owner", "since")}
        return {"id": self.id, "live": self.live, **known, "file": self.origin.file or None}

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
    return [Node(host, path, cast(NodeRecord, record), holder) for host, path, record in folders.values()]


def every_node(hosts: Mapping[str, Host], topology: Topology) -> tuple[list[Node], Results[Host, Any]]:
    """Return the recorded nodes, those whose folder is gone, and those that this file started under another name."""
    me = origin_of(topology)
    surveys = fan_out(
        dict.fromkeys(hosts.values()), lambda host: survey(host, topology.name, topology.runtime == "docker")
    )
    nodes = {(node.host.facts.hostname, node.folder.path): node for node in recorded_nodes(hosts)}
    for host, (records, labels) in surveys.values.items():
        for path, record in (records | labels).items():
            origin = Origin.of(record)
            renamed = (origin.machine, origin.file) == (me.machine, me.file) and me.file == str(topology.source.path)
            if record["topology"] == topology.name or renamed:
                node = nodes.setdefault((host.facts.hostname, path), Node(host, path, record))
                node.lost = path in labels
    return list(nodes.values()), surveys


def greet(nodes: Iterable[Node]) -> list[FoundCluster]:
    """Return the nodes' clusters: a live one from `up`, then live ones from runs, then dead ones, newest first."""
    nodes = list(nodes)
    answers = fan_out([node for node in nodes if not node.lost], lambda node: node.supervisor.hello())
    clusters: dict[str, FoundCluster] = {}
    for node in nodes:
        found = clusters.setdefault(node.record["cluster"], FoundCluster(node.record["cluster"]))
        found.nodes[node.name] = node
        if node in answers.values:
            found.hellos[node.name] = answers.values[node]
        elif node in answers.errors and not isinstance(answers.errors[node], SupervisorGoneError):
            found.silent[node.name] = answers.errors[node]
    return sorted(
        clusters.values(),
        key=lambda found: (found.live, found.record["kind"] == "up", found.record["since"]),
        reverse=True,
    )


def find_clusters(hosts: Mapping[str, Host], topology: Topology, holder: Holder | None = None) -> list[FoundCluster]:
    """Return the clusters that this person started from this topology, and no other of its name."""
    me = origin_of(topology)
    return greet(node for node in recorded_nodes(hosts, holder) if me.owns(Origin.of(node.record)))


def left_by_up(clusters: list[FoundCluster]) -> FoundCluster | None:
    """Return the cluster that `up` left, if any of it runs."""
    return next((one for one in clusters if one.record["kind"] == "up" and (one.hellos or one.silent)), None)
