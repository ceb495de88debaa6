"""Make a topology's provider ready for some cells."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.contents import Contents, read_contents
from orchestrator.hosts.facts import Facts
from orchestrator.imaging.software import Software
from orchestrator.plan.cells import Cell
from orchestrator.progress import Progress
from orchestrator.providers.base import Provider
from orchestrator.providers.node import Node
from orchestrator.spec.topology import Topology


class Gate(Protocol):
    """Checks that may refuse a start, by raising."""

    def before_start(self, facts: Mapping[str, Facts]) -> None: ...
    def once_claimed(self, cluster: Cluster, cells: Sequence[Cell], provider: Provider) -> None: ...


@dataclass(frozen=True)
class Prepared:
    """A provider whose hosts have passed their checks and hold the software."""

    provider: Provider
    software: Software
    progress: Progress
    gate: Gate | None = None
    _contents: dict[str, Contents] = field(default_factory=dict)

    def contents(self, cells: Sequence[Cell], nodes: Mapping[str, Node]) -> dict[str, Contents]:
        """Return, by cell, what the files that the cells name held when they were first asked for."""
        if unread := [cell for cell in cells if cell.id not in self._contents]:
            with self.provider.views(unread[0].topology, self.software, nodes, self.progress) as views:
                self._contents.update(read_contents(views, unread))
        return {cell.id: self._contents[cell.id] for cell in cells}


def prepare(
    provider: Provider, topology: Topology, cells: Sequence[Cell], gate: Gate | None, progress: Progress
) -> Prepared:
    """Check the hosts, and put the software for the cells of one cluster on them."""
    facts = provider.survey().unwrap()
    if gate:
        gate.before_start(facts)
    return Prepared(provider, provider.install(topology, cells, progress), progress, gate)
