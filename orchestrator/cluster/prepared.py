"""Make a topology's hosts ready for some cells."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.contents import Contents, read_contents
from orchestrator.hosts.fanout import fan_out
from orchestrator.hosts.pool import Host
from orchestrator.imaging.software import Software, provide
from orchestrator.plan.cells import Cell
from orchestrator.plan.secrets import secret_env
from orchestrator.progress import Progress
from orchestrator.spec.topology import Topology


class Gate(Protocol):
    """Checks that may refuse a start, by raising."""

    def before_start(self, hosts: Mapping[str, Host]) -> None: ...
    def once_claimed(self, cluster: Cluster, cells: Sequence[Cell]) -> None: ...


@dataclass(frozen=True)
class Prepared:
    """Hosts that have passed their checks and hold the software."""

    hosts: Mapping[str, Host]
    software: Software
    gate: Gate | None = None
    _contents: dict[str, Contents] = field(default_factory=dict)

    def contents(self, cells: Sequence[Cell]) -> dict[str, Contents]:
        """Return, by cell, what the files that the cells name held when they were first asked for."""
        if unread := [cell for cell in cells if cell.id not in self._contents]:
            self._contents.update(read_contents(self.hosts, unread, self.software))
        return {cell.id: self._contents[cell.id] for cell in cells}


def prepare(
    hosts: Mapping[str, Host], topology: Topology, cells: Sequence[Cell], gate: Gate | None, progress: Progress
) -> Prepared:
    """Check the hosts, and put the software for the cells of one cluster on them."""
    if gate:
        gate.before_start(hosts)
    if topology.runtime == "docker":
        from orchestrator.cluster.mounts import check_mounts  # It loads the Docker SDK.

        fan_out(hosts, lambda name: check_mounts(name, hosts[name], topology, cells)).unwrap()
    token = secret_env(topology, *cells[:1]).get("HF_TOKEN")
    return Prepared(hosts, provide(topology, hosts, cells, token, progress), gate)
