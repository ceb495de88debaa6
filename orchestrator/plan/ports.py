"""The ports that a server asks each node for. A run moves up from each to the first that is free."""

from collections.abc import Mapping
from dataclasses import replace

from orchestrator.plan.cells import Cell
from orchestrator.plan.sites import HEAD_PORTS, NODE_PORTS, Site, preferred_ports
from orchestrator.spec.settings import ROUTER

Span = tuple[int, int]
"""The first port, and how many in a row."""

_OF_EACH_NODE = {"api": 8100, "nccl_ras": NODE_PORTS["nccl_ras"] + 100}
_OF_THE_FIRST_NODE = {"master": HEAD_PORTS["master"] + 100, "dp_rpc": HEAD_PORTS["dp_rpc"] + 1000, "kv": 5600}
_ROUTER_METRICS = 29000


def wanted_ports(cell: Cell) -> dict[str, dict[str, Span]]:
    """Return them by node and name. A replica's are named like `prefill-0/api`, and differ from every other's."""
    topology, spans = cell.topology, {} if cell.settings.roles else cell.needs.spans
    wanted = {
        node: {
            name: (port, spans.get(name, 1))
            for name, port in preferred_ports(topology, node).items()
            if not name.startswith("ray")
        }
        for node in topology.nodes
    }
    following = _OF_EACH_NODE | _OF_THE_FIRST_NODE
    for replica in cell.replicas if cell.settings.roles else ():
        spans = cell.of_role(replica.role).needs.spans
        for rank, node in enumerate(replica.slots):
            for name in _OF_EACH_NODE if rank else following:
                wanted[node][f"{replica.name}/{name}"] = following[name], spans.get(name, 1)
                following[name] += spans.get(name, 1)
    if cell.has_router:
        wanted[topology.head][f"{ROUTER}/metrics"] = _ROUTER_METRICS, 1
    return wanted


def with_ports(cell: Cell, sites: Mapping[str, Site]) -> dict[str, Site]:
    """Give the sites the preferred port for each that no node has been asked for, as when only planning."""
    wanted = wanted_ports(cell)
    return {
        node: replace(site, ports={**{name: first for name, (first, _) in wanted[node].items()}, **site.ports})
        for node, site in sites.items()
    }


def ports_of(job: str, site: Site) -> dict[str, int]:
    """Return one job's ports on a node, under their plain names."""
    return {name.removeprefix(f"{job}/"): port for name, port in site.ports.items() if name.startswith(f"{job}/")}
