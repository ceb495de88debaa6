"""Make a topology's hosts ready for some cells, and get a cluster on them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from orchestrator.cluster.borrow import borrow, memo_of, outdated
from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.contents import Contents, read_contents
from orchestrator.cluster.find import find_clusters, standing
from orchestrator.cluster.node import Holder
from orchestrator.cluster.origin import origin_of
from orchestrator.cluster.server import secret_env
from orchestrator.cluster.start import Request, start_cluster
from orchestrator.doctor.gate import QuickChecks
from orchestrator.hosts.pool import Host
from orchestrator.imaging.software import Software, provide
from orchestrator.plan.cells import Cell
from orchestrator.progress import Progress
from orchestrator.spec.playbook import Playbook


@dataclass(frozen=True)
class Prepared:
    """Hosts that have passed their checks and hold the software."""

    hosts: Mapping[str, Host]
    software: Software
    gate: QuickChecks
    _contents: dict[str, Contents] = field(default_factory=dict)

    def contents(self, cells: Sequence[Cell]) -> dict[str, Contents]:
        """Return, by cell, what the files that the cells name held when they were first asked for."""
        if unread := [cell for cell in cells if cell.id not in self._contents]:
            self._contents.update(read_contents(self.hosts, unread, self.software))
        return {cell.id: self._contents[cell.id] for cell in cells}

    def take_cluster(
        self, cells: Sequence[Cell], wait: bool = False, run: str | None = None, restarts: bool = False
    ) -> Cluster:
        """The one that `up` left if it suits, or a new one. With `restarts`, a server of `up`'s does not suit."""
        topology, timeouts, progress = cells[0].topology, cells[0].settings.timeouts, self.gate.progress
        hosts, holder = (
            {name: self.hosts[name] for name in topology.nodes},
            Holder(timeouts.lease, origin_of(topology), run),
        )
        if found := standing(find_clusters(hosts, topology, holder)):
            memo = memo_of(found)
            serving = memo.get("server")
            wanted = not serving or (not restarts and all(cell.server_key == serving["key"] for cell in cells))
            suits = wanted and found.offers(topology, self.software) and not memo.get("failed")
            files = self.contents(cells[:1])[cells[0].id].server if suits and serving else None
            stale = [] if files is None else outdated(memo, self.software, files)
            if suits and not stale:
                progress.say(f"using {topology.name}, which is up{' and serving' if serving else ''}")
                return borrow(found, topology, holder, timeouts.link, wait, progress)
            how = f"from before a change to {stale[0]}" if stale else "with other settings or code"
            progress.say(f"{topology.name} is up {how}, so this run starts its own nodes")
        gate = replace(self.gate, topology=topology, cells=cells)
        return start_cluster(Request(topology, hosts, self.software, timeouts, "matrix", wait, gate, run), progress)


def prepare(
    hosts: Mapping[str, Host], playbook: Playbook, cells: Sequence[Cell], waived: frozenset[str], progress: Progress
) -> Prepared:
    """For the cells of one cluster."""
    topology, document = cells[0].topology, playbook.topologies[cells[0].settings.topology].document
    gate = QuickChecks(topology, document, playbook, cells, waived, progress)
    gate.before_start(hosts)
    software = provide(topology, hosts, cells, secret_env(topology, cells[0]).get("HF_TOKEN"), progress)
    return Prepared(hosts, software, gate)
