"""Each node's address and interface, chosen from what the hosts report."""

import re
from collections.abc import Mapping
from ipaddress import IPv4Interface, IPv4Network
from typing import Protocol

from orchestrator.errors import InputError
from orchestrator.plan.rdma import Equipped, compute_ports, usable_ports
from orchestrator.plan.sites import loopback_address
from orchestrator.spec.topology import Topology

# Bridges of container tools have the same subnet on every host, and lead nowhere.
_VIRTUAL = re.compile(r"lo$|docker|br-[0-9a-f]{12}|veth|virbr|cni|flannel|podman|lx[cd]br")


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
    which is the management network; any other takes the one that SSH arrived on.
    Hosts with no common subnet use the address that SSH arrived at.
    """
    subnet = choose_subnet(topology, facts)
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
            inside = {str(address.ip) for _, address in known if address.ip in subnet}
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
    each = [
        {address.network for interface, address in host.addresses if not _VIRTUAL.match(interface)}
        for host in facts.values()
    ]
    return sorted(set.intersection(*each))


def choose_subnet(topology: Topology, facts: Mapping[str, Addressed]) -> IPv4Network | None:
    if topology.subnet:
        return IPv4Network(topology.subnet)
    head = facts[topology.head]
    given = {node.address for node in topology.nodes.values()}

    def rank(network: IPv4Network) -> tuple[bool, ...]:
        members = [(name, str(one.ip)) for host in facts.values() for name, one in host.addresses if one.ip in network]
        named = any(address in given for _, address in members)
        if topology.fabric == "tcp":
            return named, any(address == head.ssh_address for _, address in members)
        backing = [_backing(topology.fabric, host, network) for host in facts.values()]
        compute, rdma = map(all, zip(*backing, strict=True))
        return named, compute, rdma, all(name != head.default_interface for name, _ in members)

    return max(shared_subnets(facts), key=rank, default=None)


def _backing(fabric: str, host: Addressed, network: IPv4Network) -> tuple[bool, bool]:
    """Whether the host's address in the network is on a compute port, and whether on any RDMA port."""
    if host.hardware is None:
        return False, False
    interfaces = [name for name, address in host.addresses if address.ip in network]
    ports = {port for port in usable_ports(fabric, host.hardware) if any(map(port.carries, interfaces))}
    return not ports.isdisjoint(compute_ports(fabric, host.hardware)), bool(ports)
