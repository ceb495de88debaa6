"""Checks of what the hosts report against what the files ask. Pure, and quick enough to run before every start."""

from collections.abc import Container

from orchestrator.doctor.finding import Finding
from orchestrator.doctor.hosts import gpus, machine, network, rdma, settings, split
from orchestrator.doctor.hosts.check_input import CheckInput

__all__ = ["CheckInput", "check_hosts"]


def check_hosts(given: CheckInput, skip: Container[str] = ()) -> list[Finding]:
    found = (finding for area in (machine, gpus, network, rdma, settings, split) for finding in area.check(given))
    return list(dict.fromkeys(finding for finding in found if finding.check not in skip))
