"""Docker, disks, ports and clocks."""

from collections.abc import Iterator

from orchestrator.doctor.finding import Finding, Severity
from orchestrator.doctor.hosts.check_input import CheckInput
from orchestrator.doctor.places import Places, roles_of
from orchestrator.plan.cells import Cell
from orchestrator.spec.settings import ROUTER

_DISK_ERROR, _DISK_WARNING = 512 << 20, 5 << 30
_SKEW = 5.0
_ROUTER_PORT_FLAGS = ("port", "prometheus-port")


def check(given: CheckInput) -> Iterator[Finding]:
    head = given.hardware.get(given.topology.head)
    for node, hardware in given.hardware.items():
        if given.topology.on_docker and hardware.docker is None:
            yield Finding("docker", "error", node, "Docker is not installed", "Install it, or use `runtime: process`")
        facts = given.facts[node]
        for key, path in (("root", facts.root), ("hub", facts.hub)):
            if (free := hardware.free_bytes.get(key)) is None:
                yield Finding("disk", "not_checked", node, f"`df` gave no answer for {path}")
            elif free < _DISK_WARNING:
                severity: Severity = "error" if free < _DISK_ERROR and key == "root" else "warning"
                remedy = "Make room: `orchestrator prune` removes our old images and environments"
                yield Finding("disk", severity, node, f"only {free / 2**30:.1f} GiB is free under {path}", remedy)
        if head and abs(skew := hardware.clock_offset - head.clock_offset) > _SKEW:
            fact = f"its clock is {abs(skew):.0f} s {'ahead of' if skew > 0 else 'behind'} the head's"
            yield Finding("clock", "warning", node, f"{fact}, so the nodes' logs will not line up", "Turn on NTP")
    for cell in given.servers:
        yield from _ports(given, cell)


def _ports(given: CheckInput, cell: Cell) -> Iterator[Finding]:
    """Find a fixed port that is in use, or that two of the server's processes on one host would open."""
    topology, flags = given.topology, cell.engine.checks.port_flags
    openers = [
        (role.cell, role.places, next(iter(slots)), flags)
        for role in roles_of(given.playbook, [cell])
        for slots in role.replicas
    ]
    if cell.has_router:
        openers.append((cell.of_role(ROUTER), Places(given.playbook, ROUTER), topology.head, _ROUTER_PORT_FLAGS))
    taken: set[tuple[str, str]] = set()
    for worker, places, node, names in openers:
        ports = {flag: str(worker.settings.serve.get(flag)) for flag in names}
        host = topology.neighbours(node)[0]
        for flag, port in ports.items():
            if not port.isdecimal():
                continue
            place, free = places.of(worker, "serve", flag), f"remove `{flag}` to get a free port"
            if node in given.hardware and int(port) in given.hardware[node].listening:
                fact = f"port {port} is in use on {node}"
                yield Finding("ports", "error", place, fact, f"End what listens there, or {free}")
            elif (host, port) in taken and cell.engine.traits.managed:
                fact = f"two of the server's processes would open port {port} on the host of {node}"
                yield Finding("ports", "error", place, fact, f"Give each its own, or {free}")
        taken |= {(host, port) for port in ports.values()}
