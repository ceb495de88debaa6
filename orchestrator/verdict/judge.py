"""An attempt's outcome. `pass` needs positive proof; every doubt is something else."""

import signal
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from orchestrator.spec.settings import Outcome
from orchestrator.store.evidence import Evidence
from orchestrator.store.files import read_json


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    reason: str = ""
    category: str | None = None
    root_cause: str | None = None
    signature: str | None = None
    metrics: dict[str, Any] = field(default_factory=dict)


def judge(evidence: Evidence, folder: Path) -> Verdict:
    bench = read_json(folder / "bench.json") or {}
    outcome, reason = _outcome(evidence, bench)
    return Verdict(outcome, reason, metrics={key: value for key, value in bench.items() if key != "format"})


def _outcome(evidence: Evidence, bench: dict[str, Any]) -> tuple[Outcome, str]:
    ending = evidence.ending
    if ending.kind in ("bed", "interrupted"):
        return "inconclusive", ending.detail
    reason = "; ".join(map(_describe_exit, ending.exits)) or ending.detail
    if evidence.phase == "start":
        return "start_failure", reason
    if ending.kind in ("exit", "unhealthy"):
        return "crash", reason
    if ending.kind in ("stall", "timeout"):
        return "hang", reason
    if not bench.get("finished"):
        return "inconclusive", "the load generator left no complete result; see bench.log"
    if error := bench["first_error"]:
        failed = bench["failed"] + bench["warmup_failed"]
        reason = f"{failed} of {evidence.requested} requests failed, first request {error['index']}: {error['error']}"
        return "inconclusive" if error["client_error"] else "request_errors", reason
    if bench["completed"] != evidence.requested:
        return "inconclusive", f"{bench['completed']} of {evidence.requested} requests were made"
    if evidence.missing:
        return "inconclusive", " ".join(evidence.missing)
    return "pass", ""


def _describe_exit(ended: dict[str, Any]) -> str:
    what, status = "Ray" if ended["job"] == "ray" else "the server", ended["status"]
    if status < 0 and -status in signal.valid_signals() and -status < signal.SIGRTMIN:
        return f"{what} on {ended['node']} was killed by {signal.Signals(-status).name}"
    return f"{what} on {ended['node']} exited with status {status}"
