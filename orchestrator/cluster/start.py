"""Start a cluster's nodes and claim their GPUs."""

import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from orchestrator import interrupt
from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.node import Node
from orchestrator.cluster.origin import note_use, origin_of
from orchestrator.cluster.place import hardware_env, place
from orchestrator.cluster.prepared import Prepared
from orchestrator.engines import ENGINES
from orchestrator.errors import HeldError
from orchestrator.hosts.folder import RECORD_FORMAT
from orchestrator.hosts.pool import Host
from orchestrator.node.protocol import Claimant, Holder, NodeRecord
from orchestrator.plan.cells import Cell, cluster_description
from orchestrator.plan.network import choose_addresses
from orchestrator.plan.sites import Site, preferred_ports
from orchestrator.spec.settings import Timeouts
from orchestrator.spec.topology import Topology

_CLAIM_RETRY = 1.0


@dataclass(frozen=True)
class Request:
    """What a cluster is wanted for."""

    prepared: Prepared
    topology: Topology
    cells: Sequence[Cell]
    kind: Literal["up", "matrix", "api", "doctor", "build"]
    wait: bool = False
    """Whether to wait for GPUs that someone else holds."""
    run: str | None = None
    reuse: Literal["nothing", "nodes", "server"] = "server"
    """How much may be used of what `up` has left running."""

    @property
    def hosts(self) -> dict[str, Host]:
        return {name: self.prepared.hosts[name] for name in self.topology.nodes}

    @property
    def timeouts(self) -> Timeouts:
        return self.cells[0].settings.timeouts if self.cells else Timeouts()


def start_cluster(cluster: Cluster, request: Request) -> None:
    """Start the supervisors, which then hold their GPUs and ports. After a failure the caller removes them."""
    topology, hosts = request.topology, request.hosts
    addresses = choose_addresses(topology, {name: host.facts for name, host in hosts.items()})
    note_use(origin_of(topology))
    with interrupt.shielded():  # Otherwise a node could come up after clean-up has passed it.
        for name, host in hosts.items():
            path = f"{host.facts.clusters_folder(topology.name)}/{cluster.id}.{name}"
            record = _record(request, cluster.holder, name)
            cluster.nodes[name] = Node(host, path, record, cluster.holder, request.timeouts.link)
        cluster.progress.status(f"starting {len(cluster.nodes)} nodes")
        gpus = cluster.each(lambda node: _start_node(cluster, node, request, *addresses[node.name]))
    cluster.renew_leases()
    if topology.gpus:
        claim_gpus(cluster, gpus, request.wait)
    if gate := request.prepared.gate:
        gate.once_claimed(cluster, request.cells)


def _record(request: Request, holder: Holder, name: str) -> NodeRecord:
    software = request.prepared.software
    return {
        "format": RECORD_FORMAT,
        "cluster": holder["id"],
        "topology": request.topology.name,
        "node": name,
        "kind": request.kind,
        "runtime": request.topology.runtime,
        "guarded": request.topology.guarded,
        "python": software.pythons[name],
        "owner": holder["owner"],
        "since": holder["since"],
        "holder": holder,
        "origin": holder["origin"],
        "destinations": {name: node.ssh for name, node in request.topology.nodes.items()},
        "ray_temp": _ray_temp(request, holder["id"], name),
        "software": software.key,
        "uses": [software.image, software.overlays.get(name)],
        "model_paths": software.model_paths,
        "description": cluster_description(request.topology),
    }


def _ray_temp(request: Request, cluster: str, name: str) -> str:
    """Return the path of a link to the node's own Ray folder. Ray adds 65 characters, and a socket's path holds 107.

    Older Ray gives a worker the head's path whatever it is told, so paths differ only between nodes that share a /tmp.
    """
    hostnames = {other: host.facts.hostname for other, host in request.hosts.items()}
    beside = [other for other in hostnames if hostnames[other] == hostnames[name]]
    return f"/tmp/orchestrator-{cluster}-{beside.index(name) if request.topology.runtime == 'process' else 0}"


def _start_node(cluster: Cluster, node: Node, request: Request, address: str, interface: str) -> list[str]:
    """Returns the host's names for the node's GPUs."""
    placed = place(node, request.topology, request.prepared.software, request.cells, cluster.progress.say)
    env = placed.env | hardware_env(request.topology, interface, node.host.facts)
    packages = request.prepared.software.lock.get("packages", {})
    cluster.sites[node.name] = Site(
        *(address, interface, {}, placed.gpus, node.runtime.inside, placed.home, node.record["ray_temp"], env),
        cores=node.supervisor.hello()["cores"],
        versions={name: packages[name] for one in ENGINES.values() if (name := one.source.package) in packages},
    )
    ports = preferred_ports(request.topology, node.name)
    if "ray_client" in ports and not _has_grpc(node):
        del ports["ray_client"]
    cluster.reserve_ports(node, {name: (port, 1) for name, port in ports.items()}, [])
    return placed.host_gpus


def _has_grpc(node: Node) -> bool:
    """With gRPC installed a Ray head always opens its client port. Without, it refuses to be given one."""
    probe = "import importlib.util, sys; sys.exit(importlib.util.find_spec('grpc') is None)"
    return node.supervisor.run([node.runtime.python, "-c", probe], limit=30).status == 0


def claim_gpus(cluster: Cluster, gpus: Mapping[str, list[str]], wait: bool) -> None:
    """Claim on every node or on none, so that two waiting clusters never each hold what the other needs."""
    said = None
    while True:
        taken = cluster.each(lambda node: node.supervisor.claim(gpus[node.name]))
        problems = [line for name, holders in taken.items() for line in _held(name, holders)]
        if not problems:
            return
        cluster.each(lambda node: node.supervisor.claim([]))
        if not wait:
            raise HeldError([*problems, "Pass --wait to queue for them, or choose other `gpus` in the topology."])
        if problems != said:
            cluster.progress.say(f"waiting: {' '.join(problems)}")
        said = problems
        time.sleep(_CLAIM_RETRY * (0.5 + os.urandom(1)[0] / 256))  # Jitter parts two who keep colliding.


def _held(node: str, holders: dict[str, Claimant]) -> list[str]:
    by_holder: dict[str, list[str]] = {}
    for gpu, card in holders.items():
        who = "processes whose supervisor does not answer"
        if card:
            who = f"{card.get('owner')} since {card.get('since')} (topology {card.get('topology')})"
        by_holder.setdefault(who, []).append(gpu)
    return [f"{node}: GPU {', '.join(gpus)} held by {who}." for who, gpus in by_holder.items()]
