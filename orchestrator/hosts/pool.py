"""The hosts of a command: one shell for each, however many nodes and clusters use it."""

from dataclasses import dataclass
from typing import Self

from orchestrator import paths
from orchestrator.errors import InputError
from orchestrator.hosts.facts import Facts, gather
from orchestrator.hosts.fanout import Results, fan_out
from orchestrator.hosts.local import LocalShell
from orchestrator.hosts.shell import Shell
from orchestrator.spec.topology import Topology


@dataclass(frozen=True, eq=False)
class Host:
    shell: Shell
    facts: Facts
    local: bool

    def __str__(self) -> str:
        return self.shell.name


class Pool:
    def __init__(self) -> None:
        self._local = LocalShell()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._local.close()

    def reach(self, topology: Topology) -> Results[str, Host]:
        """Each node's host, with fresh facts, or the reason why it cannot be reached."""

        def visit(destination: str | None) -> Host:
            if destination is not None:
                raise InputError(f"{destination}: SSH hosts are not supported yet. Use nodes on this machine.")
            return Host(self._local, gather(self._local, topology.name, str(paths.home())), local=True)

        visited = fan_out(dict.fromkeys(node.ssh for node in topology.nodes.values()), visit)
        return Results(
            {name: visited.values[node.ssh] for name, node in topology.nodes.items() if node.ssh in visited.values},
            {name: visited.errors[node.ssh] for name, node in topology.nodes.items() if node.ssh in visited.errors},
        )
