"""Checks of what the hosts report against what the files ask. Pure, and quick enough to run before every start."""

from collections.abc import Container

from orchestrator.doctor.finding import Finding
from orchestrator.doctor.hosts import gpus, machine, network, rdma, settings
from orchestrator.doctor.hosts.case import Case

__all__ = ["Case", "check_hosts"]


def check_hosts(case: Case, skip: Container[str] = ()) -> list[Finding]:
    found = (finding for area in (machine, gpus, network, rdma, settings) for finding in area.check(case))
    return list(dict.fromkeys(finding for finding in found if finding.check not in skip))
