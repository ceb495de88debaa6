"""The quick checks, which `up` and `matrix run` make before anything costly."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.deploy import configure_without_ray
from orchestrator.doctor.finding import Finding
from orchestrator.doctor.hosts import CheckInput, check_hosts
from orchestrator.doctor.inside import quick
from orchestrator.errors import BedError, InputError
from orchestrator.hosts.facts import Facts
from orchestrator.plan.cells import Cell
from orchestrator.progress import Progress
from orchestrator.providers.base import Provider
from orchestrator.spec.checks import CHECKS
from orchestrator.spec.model import suggest
from orchestrator.spec.playbook import Playbook
from orchestrator.spec.topology import Topology
from orchestrator.spec.yamlfile import Document

# What another run of ours causes too. These are judged once its claim has been reported, or waited for.
_PASSING = frozenset({"gpu-busy", "memory", "ports"})


def waivers(names: Iterable[str]) -> frozenset[str]:
    waived = frozenset(name.strip().replace("_", "-") for listed in names for name in listed.split(",") if name.strip())
    if unknown := sorted(waived - {*CHECKS, "all"}):
        raise InputError(f"--waive: there is no check `{name}`. {suggest(name, CHECKS)}" for name in unknown)
    return frozenset(CHECKS) if "all" in waived else waived


@dataclass
class QuickChecks:
    topology: Topology
    document: Document
    playbook: Playbook | None
    cells: Sequence[Cell]
    waived: frozenset[str]
    progress: Progress
    journal: Callable[..., object] | None = None
    """This is given each finding as an event."""
    look_again: bool = False

    @classmethod
    def of_cells(
        cls,
        playbook: Playbook,
        cells: Sequence[Cell],
        waived: frozenset[str],
        progress: Progress,
        journal: Callable[..., object] | None = None,
    ) -> "QuickChecks":
        document = playbook.topologies[cells[0].settings.topology].document
        return cls(cells[0].topology, document, playbook, cells, waived, progress, journal)

    @property
    def _skip(self) -> frozenset[str]:
        return self.waived | set(self.topology.waive)

    def _check(self, facts: Mapping[str, Facts]) -> list[Finding]:
        return check_hosts(CheckInput(self.topology, self.document, facts, self.playbook, self.cells), self._skip)

    def before_start(self, facts: Mapping[str, Facts]) -> None:
        found = self._check(facts)
        self.look_again = any(finding.check in _PASSING for finding in found)
        self._report([finding for finding in found if finding.check not in _PASSING])

    def once_claimed(self, cluster: Cluster, cells: Sequence[Cell], provider: Provider) -> None:
        found, part = [], replace(self, topology=cluster.topology, cells=cells)
        if cluster.topology.allocated:
            known = part._check({})
            facts = {name: node.host.facts for name, node in cluster.nodes.items()}
            found = [finding for finding in part._check(facts) if finding.check in _PASSING or finding not in known]
        elif self.look_again:
            facts = provider.survey(fresh=True).unwrap()
            found = [one for one in part._check({name: facts[name] for name in cluster.nodes}) if one.check in _PASSING]
        configure_without_ray(cluster)
        self._report(found + quick(cluster, self._skip, cells))

    def _report(self, found: list[Finding]) -> None:
        found = [one if one.stops_a_run else replace(one, severity="warning") for one in found]
        for finding in found:
            if self.journal:
                self.journal("finding", **finding.to_json())
            if finding.severity != "error":
                self.progress.say(f"{finding.severity.replace('_', ' ')}: {finding}")
        if errors := [finding for finding in found if finding.severity == "error"]:
            names = ",".join(dict.fromkeys(finding.check for finding in errors))
            raise BedError([*map(str, errors), f"To go on all the same, pass --waive {names}"])
