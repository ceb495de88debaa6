"""`split`: the engine can pair the prefill with the decode. It would otherwise refuse only at the first request."""

from collections.abc import Iterator

from orchestrator.doctor.finding import Finding
from orchestrator.doctor.hosts.check_input import CheckInput
from orchestrator.doctor.places import Places
from orchestrator.plan.served import split_problems
from orchestrator.spec.settings import DECODE, PREFILL


def check(given: CheckInput) -> Iterator[Finding]:
    for cell in given.servers:
        for problem in split_problems(cell):
            role = DECODE if Places(given.playbook, DECODE).overrides(cell, *problem.key) else PREFILL
            place = Places(given.playbook, role).of(cell, *problem.key)
            yield Finding("split", problem.severity, place, problem.fact, problem.remedy)
