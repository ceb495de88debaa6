"""Docker, disks, ports and clocks."""

from collections.abc import Iterator

from orchestrator.doctor.finding import Finding, Severity
from orchestrator.doctor.hosts.check_input import CheckInput

_DISK_ERROR, _DISK_WARNING = 512 << 20, 5 << 30
_SKEW = 5.0
_PORT_FLAGS = ("port", "master-port", "data-parallel-rpc-port")


def check(given: CheckInput) -> Iterator[Finding]:
    head = given.hardware.get(given.topology.head)
    for node, hardware in given.hardware.items():
        if given.topology.runtime == "docker" and hardware.docker is None:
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
    for cell in given.servers if head else ():
        for flag in _PORT_FLAGS:
            port = str(cell.settings.serve.get(flag))
            if head and port.isdecimal() and int(port) in head.listening:
                fact = f"port {port} is in use on {given.topology.head}"
                remedy = f"End what listens there, or remove `{flag}` to get a free port"
                yield Finding("ports", "error", given.place(cell, "serve", flag), fact, remedy)
