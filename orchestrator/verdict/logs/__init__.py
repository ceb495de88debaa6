"""The first cause of a failure, from the logs of any number of processes and nodes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.verdict.logs.result import Advisory, Diagnosis, Log
from orchestrator.verdict.logs.signature import signature_of

__all__ = ["Advisory", "Diagnosis", "Log", "Rules", "diagnose", "load_rules", "signature_of"]


@dataclass(frozen=True)
class Rules:
    categories: tuple[str, ...] = ("exception", "none")


def load_rules(extra: Sequence[Path] = ()) -> Rules:
    return Rules()


def diagnose(logs: Sequence[Log], rules: Rules | None = None, *, rdma: bool | None = None) -> Diagnosis:
    return Diagnosis()
