"""The first cause of a failure, from the logs of any number of processes and nodes.

`source` reads a file, `scan` chooses lines, `lines` strips their prefixes, `reader` finds errors in them by `rules`,
`story` notes which the server outlived, and `ranking` picks the cause.
"""

from collections.abc import Sequence

from orchestrator.verdict.logs.result import Advisory, Diagnosis, Log
from orchestrator.verdict.logs.rules import Rules, load_rules
from orchestrator.verdict.logs.signature import signature_of
from orchestrator.verdict.logs.source import blocks

__all__ = ["Advisory", "Diagnosis", "Log", "Rules", "advisories_in", "diagnose", "load_rules", "signature_of"]


def diagnose(logs: Sequence[Log], rules: Rules | None = None, *, rdma: bool | None = None) -> Diagnosis:
    """Read the logs as one incident. `rdma` says whether the cluster has an RDMA fabric, where that is known."""
    # Their patterns are slow to compile, and a run that passes seldom has a use for them.
    from orchestrator.verdict.logs.ranking import conclude
    from orchestrator.verdict.logs.reader import read

    rules = rules or load_rules()
    return conclude([read(log, rules) for log in logs], rules, rdma)


def advisories_in(logs: Sequence[Log], rules: Rules | None = None, *, rdma: bool | None = None) -> list[Advisory]:
    """Those of `diagnose`, which is spared the logs that have no advisory's phrase."""
    rules = rules or load_rules()
    phrases = [phrase for rule in rules.rules if rule.role == "advisory" for phrase in rule.phrases]

    def has_one(log: Log) -> bool:
        texts = (block.decode(errors="replace").lower() for block in blocks(log.path))
        return any(phrase in text for text in texts for phrase in phrases)

    return diagnose(chosen, rules, rdma=rdma).advisories if (chosen := list(filter(has_one, logs))) else []
