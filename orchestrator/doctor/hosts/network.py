"""Addresses, interfaces and MTUs."""

from collections.abc import Iterator

from orchestrator.doctor.finding import Finding, Severity, fact_and_remedy
from orchestrator.doctor.hosts.check_input import CheckInput
from orchestrator.engines import DEFAULT


def check(given: CheckInput) -> Iterator[Finding]:
    for problem in given.address_problems:
        node, _, rest = problem.partition(": ")
        yield Finding("host-ip", "error", node, *fact_and_remedy(rest))
    if not given.addresses:
        if not given.address_problems and not given.topology.allocated:
            yield Finding("host-ip", "not_checked", given.topology.name, "the network checks need every host's answer")
        return
    yield from _addresses(given)
    yield from _interfaces(given)
    yield from _mtus(given)


def _addresses(given: CheckInput) -> Iterator[Finding]:
    read = {cell.engine.traits.address_variable or DEFAULT.traits.address_variable for cell in given.servers}
    for name in sorted(filter(None, read or {DEFAULT.traits.address_variable})):
        for one in given.variable(name):
            if one.value != (address := given.addresses[one.node][0]):
                scope = "is the same on every node" if one.for_all and len(given.facts) > 1 else f"is {one.value}"
                fact = f"{name} {scope}, but the other nodes know {one.node} as {address}"
                remedy = "Remove it. To choose an address, set the node's `address`"
                yield Finding("host-ip", "error", one.place, fact, remedy)
    for node, (address, _) in given.addresses.items():
        if given.spans_hosts and address.startswith("127."):
            fact = f"{node}'s address is {address}, at which no other host can reach it"
            place = given.document.place("nodes", node, "address")
            yield Finding("host-ip", "error", place, fact, "Give its address on the fabric")


def selects(setting: str, name: str) -> bool:
    """Tell whether NCCL's setting matches a name: a list of prefixes, exact after `=`, inverted after `^`."""
    inverted, setting = setting.startswith("^"), setting.removeprefix("^")
    exact, entries = setting.startswith("="), setting.removeprefix("=").split(",")
    names = [entry.partition(":")[0].strip() for entry in entries]
    return inverted != any(name == entry if exact else name.startswith(entry) for entry in names)


def _interfaces(given: CheckInput) -> Iterator[Finding]:
    for variable, prefix in (("NCCL_SOCKET_IFNAME", ""), ("GLOO_SOCKET_IFNAME", "=")):
        for one in given.variable(variable):
            address, planned = given.addresses[one.node]
            known = [name for name, _ in given.facts[one.node].addresses] or [planned]
            remedy = f"Remove it, and each node gets its own: {planned} on {one.node}"
            if not any(selects(prefix + one.value, name) for name in known):
                fact = f"{variable} is `{one.value}`, but {one.node} has no such interface with an address"
                yield Finding("interface", "error", one.place, fact, remedy)
            elif not selects(prefix + one.value, planned):
                loops = given.spans_hosts and all(name == "lo" for name in known if selects(prefix + one.value, name))
                fact = f"{variable} is `{one.value}`, but {one.node}'s address {address} is on {planned}"
                yield Finding("interface", "error" if loops else "warning", one.place, fact, remedy)
    for node, (_, interface) in given.addresses.items():
        hardware = given.hardware.get(node)
        if hardware and interface in hardware.mtus and interface not in hardware.links_up:
            yield Finding("interface", "error", node, f"{interface} has no link", "Check the cable, or set `subnet`")


def _mtus(given: CheckInput) -> Iterator[Finding]:
    mtus = {
        f"{interface} of {node}": given.hardware[node].mtus.get(interface)
        for node, (_, interface) in given.addresses.items()
        if node in given.hardware
    }
    if given.spans_hosts and None in mtus.values():
        yield Finding("mtu", "not_checked", given.topology.name, "a host does not show its MTU in /sys")
    elif len(set(mtus.values())) > 1:
        fact = "the MTUs differ: " + ", ".join(f"{mtu} on {where}" for where, mtu in mtus.items())
        severity: Severity = "warning" if given.topology.fabric == "tcp" else "error"
        yield Finding("mtu", severity, given.topology.name, fact, "Set one MTU on every node: ip link set IF mtu N")
