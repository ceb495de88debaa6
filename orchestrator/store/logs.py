"""What an attempt keeps of each job of its server. A job has a log on each of its nodes: `nodes/NODE/JOB.log`."""

from pathlib import Path
from typing import Literal

from orchestrator.spec.settings import SERVE


def server_logs(attempt: Path) -> list[Path]:
    return sorted(attempt.glob("nodes/*/*.log"))


def source_of(log: Path) -> str:
    """Return who wrote a server log: `node-a`, or with roles `prefill-0 on node-a`."""
    return log.parent.name if log.stem == SERVE else f"{log.stem} on {log.parent.name}"


def metrics_file(attempt: Path, job: str, moment: Literal["before", "after"]) -> Path:
    """Return the file that has a replica's `/metrics` from before or after the load."""
    return attempt / "metrics" / f"{job}.{moment}.txt"
