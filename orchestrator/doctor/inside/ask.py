"""Put a question to a node's `check` command."""

import json
import time
from collections.abc import Iterable
from typing import Any

from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.node import Node
from orchestrator.doctor.finding import Finding
from orchestrator.errors import BedError
from orchestrator.hosts.fanout import Results
from orchestrator.node.checks import PREFIX

Facts = dict[str, Any]
_JOB = "check"


def ask(node: Node, question: str, request: Facts, limit: float = 20, site_packages: bool = True) -> Facts:
    argv = node.runtime.program("check", question, json.dumps(request), site_packages=site_packages)
    reply = node.link.call("run", takes=limit, argv=argv, limit=limit)
    return _answer(node, reply["output"], reply["status"], limit)


def ask_at_length(cluster: Cluster, node: Node, question: str, request: Facts, limit: float) -> Facts:
    """As a job, which leaves the link free for the lease and for clean-up after Ctrl-C."""
    stem, deadline = f"jobs/probes/{cluster.new_name(question)}", time.monotonic() + limit
    node.link.call("write", files={f"{stem}.json": json.dumps(request)})
    argv = node.runtime.program("check", question, f"{stem}.json", site_packages=True)
    node.link.call("start", name=_JOB, argv=argv, log=f"{stem}.log", note={})
    status, seen = None, -1
    while status is None and time.monotonic() < deadline:
        reply = node.link.call("poll", takes=0.5, seen=seen, wait=0.5)
        status, seen = reply["jobs"][_JOB]["exit"], reply["version"]
    node.link.call("stop", takes=25, names=[_JOB], grace=0)
    return _answer(node, read(node, f"{stem}.log"), status, limit)


def read(node: Node, pattern: str) -> str:
    data: bytes = node.link.call("fetch", patterns=[pattern], offsets={}, final=True)["data"]
    return data.decode(errors="replace")


def _answer(node: Node, output: str, status: int | None, limit: float) -> Facts:
    lines = output.strip().splitlines()
    for line in reversed(lines):
        if line.startswith(PREFIX):
            try:
                return dict(json.loads(line.removeprefix(PREFIX)))
            except ValueError:
                raise BedError(f"{node.name}: the check's answer was garbled") from None
    ending = f"gave no answer within {limit:g} s" if status is None else f"ended with status {status}"
    raise BedError(f"{node.name}: the check {ending}{f' ({lines[-1][:300]})' if lines else ''}")


def unanswered(checks: Iterable[str], results: Results[str, Any]) -> list[Finding]:
    return [
        Finding(check, "not_checked", name, str(error).removeprefix(f"{name}: ").removesuffix("."))
        for check in checks
        for name, error in results.errors.items()
    ]
