"""Make a topology's hosts ready for some cells, and get a cluster on them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from orchestrator.cluster.borrow import borrow, memo_of
from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.find import find_clusters, standing
from orchestrator.cluster.node import Holder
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

    def take_cluster(
        self, cells: Sequence[Cell], wait: bool = False, run: str | None = None, restarts: bool = False
    ) -> Cluster:
        """The one that `up` left if it suits, or a new one. With `restarts`, a server of `up`'s does not suit."""
        topology, timeouts, progress = cells[0].topology, cells[0].settings.timeouts, self.gate.progress
        hosts, holder = {name: self.hosts[name] for name in topology.nodes}, Holder(timeouts.lease, run)
        if found := standing(find_clusters(hosts, holder)):
            memo = memo_of(found)
            serving = memo.get("server")
            wanted = not serving or (not restarts and all(cell.server_key == serving["key"] for cell in cells))
            if wanted and found.offers(topology, self.software) and not memo.get("failed"):
                progress.say(f"using {topology.name}, which is up{' and serving' if serving else ''}")
                return borrow(found, topology, holder, timeouts.link, wait, progress)
            progress.say(f"{topology.name} is up with other settings, so this run starts its own nodes")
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
