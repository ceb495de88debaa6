"""Put a question to a node's `check` command."""

import json
from collections.abc import Iterable
from typing import Any

from orchestrator.cluster.cluster import Cluster
from orchestrator.doctor.finding import Finding
from orchestrator.errors import BedError
from orchestrator.hosts.fanout import Results
from orchestrator.hosts.supervisor import Output, answer_in
from orchestrator.node.checks import PREFIX
from orchestrator.providers.node import Node

Facts = dict[str, Any]
_JOB = "check"


def ask(node: Node, question: str, request: Facts, limit: float = 20, site_packages: bool = True) -> Facts:
    argv = node.runtime.program("check", question, json.dumps(request), site_packages=site_packages)
    return _answer(node, node.supervisor.run(argv, limit), limit)


def ask_at_length(cluster: Cluster, node: Node, question: str, request: Facts, limit: float) -> Facts:
    """Ask in a job, which leaves the link free for the lease and for clean-up after Ctrl-C."""
    stem = f"jobs/probes/{cluster.new_name(question)}"
    node.supervisor.write({f"{stem}.json": json.dumps(request)})
    argv = node.runtime.program("check", question, f"{stem}.json", site_packages=True)
    return _answer(node, node.supervisor.run_as_job(_JOB, argv, f"{stem}.log", limit), limit)


def _answer(node: Node, output: Output, limit: float) -> Facts:
    if (answer := answer_in(output.text, PREFIX)) is not None:
        return answer
    status, lines = output.status, output.text.strip().splitlines()
    ending = f"gave no answer within {limit:g} s" if status is None else f"ended with status {status}"
    raise BedError(f"{node.name}: the check {ending}{f' ({lines[-1][:300]})' if lines else ''}")


def unanswered(checks: Iterable[str], results: Results[str, Any]) -> list[Finding]:
    return [
        Finding(check, "not_checked", name, str(error).removeprefix(f"{name}: ").removesuffix("."))
        for check in checks
        for name, error in results.errors.items()
    ]
