"""The quick checks, which `up` and `matrix run` make before anything costly."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.ray import configure_without_ray
from orchestrator.doctor.finding import Finding
from orchestrator.doctor.hosts import CheckInput, check_hosts
from orchestrator.doctor.inside import quick
from orchestrator.errors import BedError, InputError
from orchestrator.hosts.pool import Host
from orchestrator.plan.cells import Cell
from orchestrator.progress import Progress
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
    findings: list[Finding] = field(default_factory=list)
    look_again: bool = False

    @property
    def _skip(self) -> frozenset[str]:
        return self.waived | set(self.topology.waive)

    def _check(self, hosts: Mapping[str, Host]) -> list[Finding]:
        facts = {name: host.facts for name, host in hosts.items()}
        return check_hosts(CheckInput(self.topology, self.document, facts, self.playbook, self.cells), self._skip)

    def before_start(self, hosts: Mapping[str, Host]) -> None:
        found = self._check(hosts)
        self.look_again = any(finding.check in _PASSING for finding in found)
        self._report([finding for finding in found if finding.check not in _PASSING])

    def once_claimed(self, cluster: Cluster) -> None:
        found = []
        if self.look_again:
            hosts = cluster.head.host.pool.reach(self.topology, hardware=True).unwrap()
            found = [finding for finding in self._check(hosts) if finding.check in _PASSING]
        configure_without_ray(cluster)
        self._report(found + quick(cluster, self._skip))

    def _report(self, found: list[Finding]) -> None:
        found = [one if one.stops_a_run else replace(one, severity="warning") for one in found]
        self.findings += found
        for finding in found:
            if finding.severity != "error":
                self.progress.say(f"{finding.severity.replace('_', ' ')}: {finding}")
        if errors := [finding for finding in found if finding.severity == "error"]:
            names = ",".join(dict.fromkeys(finding.check for finding in errors))
            raise BedError([*map(str, errors), f"To go on all the same, pass --waive {names}"])
