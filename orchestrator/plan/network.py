"""Each node's address and interface, chosen from what the hosts report."""

import re
from collections import Counter
from collections.abc import Mapping
from ipaddress import IPv4Interface, IPv4Network
from typing import Protocol

from orchestrator.errors import InputError
from orchestrator.plan.rdma import Equipped, compute_ports, usable_ports
from orchestrator.plan.sites import loopback_address
from orchestrator.spec.topology import Topology

# Bridges of container tools, and links to the host's own DPU or BMC, have one subnet on every host and lead nowhere.
_INTERNAL = re.compile(r"lo$|docker|br-[0-9a-f]{12}|veth|virbr|cni|flannel|podman|lx[cd]br|tmfifo_net|idrac|bmc_")


class Addressed(Protocol):
    @property
    def addresses(self) -> tuple[tuple[str, IPv4Interface], ...]: ...
    @property
    def default_interface(self) -> str | None: ...
    @property
    def ssh_address(self) -> str | None: ...
    @property
    def hardware(self) -> Equipped | None: ...


def choose_addresses(topology: Topology, facts: Mapping[str, Addressed]) -> dict[str, tuple[str, str]]:
    """`(address, interface)` for each node.

    A node's own `address` wins, then the topology's `subnet`, then a subnet that all hosts share. Among several,
    a topology with RDMA takes one on its compute ports, else on any RDMA port, else one without the default route,
    which is the management network; any other takes the one that SSH arrived on. A link-local subnet that has
    neither an RDMA port nor SSH in its favour comes last.
    Hosts with no common subnet use the address that SSH arrived at.
    """
    subnet, shared = choose_subnet(topology, facts), shared_subnets(facts)
    chosen: dict[str, tuple[str, str]] = {}
    problems = []
    for name, node in topology.nodes.items():
        known = facts[name].addresses
        fixed = node.address or (None if topology.subnet else loopback_address(topology, name))
        if fixed and fixed.startswith("127."):
            chosen[name] = (fixed, "lo")
            continue
        options = [(str(address.ip), interface) for interface, address in known if not address.is_loopback]
        if fixed:
            options, lacks = [option for option in options if option[0] == fixed], f"the address {fixed}"
        elif subnet:
            # A BMC's 169.254.3.1/24 lies inside a fabric's 169.254.0.0/16.
            within = [address for _, address in known if address.ip in subnet]
            inside = {str(address.ip) for address in [one for one in within if one.network in shared] or within}
            options, lacks = [option for option in options if option[0] in inside], f"an address in {subnet}"
        else:
            arrived = [option for option in options if option[0] == facts[name].ssh_address]
            options = arrived or [option for option in options if option[1] == facts[name].default_interface]
            lacks = "an address that the other nodes can be expected to reach"
        taken = {address for address, _ in chosen.values()}
        if free := [option for option in options if option[0] not in taken]:
            chosen[name] = free[0]
        elif options:
            problems.append(f"{name}: another node already has {options[0][0]}. Give each node its own `address`.")
        else:
            has = ", ".join(f"{address} on {interface}" for interface, address in known) or "none (is `ip` installed?)"
            problems.append(f"{name}: no interface holds {lacks}. The host has {has}. Set `address` to one of them.")
    if problems:
        raise InputError(problems)
    return chosen


def shared_subnets(facts: Mapping[str, Addressed]) -> list[IPv4Network]:
    """The subnets that may link all hosts. One in which two hosts hold the same address cannot."""
    hosts = [
        {address for interface, address in addresses if not _INTERNAL.match(interface)}
        for addresses in {host.addresses for host in facts.values()}  # Nodes may share a host.
    ]
    holders = Counter(address for host in hosts for address in host)
    common = set.intersection(*({address.network for address in host} for host in hosts))
    return sorted(common - {address.network for address, count in holders.items() if count > 1})


def choose_subnet(topology: Topology, facts: Mapping[str, Addressed]) -> IPv4Network | None:
    if topology.subnet:
        return IPv4Network(topology.subnet)
    head = facts[topology.head]
    given = {node.address for node in topology.nodes.values()}

    def rank(network: IPv4Network) -> tuple[bool, ...]:
        members = [(name, str(one.ip)) for host in facts.values() for name, one in host.addresses if one.ip in network]
        named = any(address in given for _, address in members)
        if topology.fabric == "tcp":
            return named, any(address == head.ssh_address for _, address in members), not network.is_link_local
        backing = [_backing(topology.fabric, host, network) for host in facts.values()]
        compute, rdma = map(all, zip(*backing, strict=True))
        apart = all(name != head.default_interface for name, _ in members)
        return named, compute, rdma, rdma or not network.is_link_local, apart

    return max(shared_subnets(facts), key=rank, default=None)


def _backing(fabric: str, host: Addressed, network: IPv4Network) -> tuple[bool, bool]:
    """Whether the host's address in the network is on a compute port, and whether on any RDMA port."""
    if host.hardware is None:
        return False, False
    interfaces = [name for name, address in host.addresses if address.ip in network]
    ports = {port for port in usable_ports(fabric, host.hardware) if any(map(port.carries, interfaces))}
    return not ports.isdisjoint(compute_ports(fabric, host.hardware)), bool(ports)
