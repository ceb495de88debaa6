"""The first cause of a failure, from the logs of any number of processes and nodes.

`source` reads a file, `scan` chooses lines, `lines` strips their prefixes, `reader` finds errors in them by `rules`,
`story` notes which the server outlived, and `ranking` picks the cause.
"""

from collections.abc import Sequence

from orchestrator.verdict.logs.ranking import conclude
from orchestrator.verdict.logs.reader import read
from orchestrator.verdict.logs.result import Advisory, Diagnosis, Log
from orchestrator.verdict.logs.rules import Rules, load_rules
from orchestrator.verdict.logs.signature import signature_of

__all__ = ["Advisory", "Diagnosis", "Log", "Rules", "diagnose", "load_rules", "signature_of"]


def diagnose(logs: Sequence[Log], rules: Rules | None = None, *, rdma: bool | None = None) -> Diagnosis:
    """Read the logs as one incident. `rdma` says whether the cluster has an RDMA fabric, where that is known."""
    rules = rules or load_rules()
    return conclude([read(log, rules) for log in logs], rules, rdma)
