"""Which rank missed which collective, from torch's flight recorder."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from orchestrator.store.records import Collective, FlightRecord


def missed_collective(attempt: Path) -> str:
    """Describe a collective that some ranks have not come out of, or return nothing."""
    paths = sorted(attempt.glob("nodes/*/collectives/*.json"))
    records = list(filter(None, (FlightRecord.read_if_whole(path.parent, path.name) for path in paths)))
    calls: dict[tuple[str, int], dict[int, Collective]] = defaultdict(dict)
    latest: dict[tuple[str, int], int] = defaultdict(int)
    members: dict[str, set[int]] = defaultdict(set)
    for record in records:
        for group, ranks in record.groups.items():
            members[group].update(ranks)
        for entry in record.entries:
            group, number = entry.process_group[0], entry.collective_seq_id
            if "default_pg" in entry.process_group:  # It has every rank, and Gloo does not list it under its name.
                members[group].add(record.rank)
            calls[group, number][record.rank] = entry
            latest[group, record.rank] = max(latest[group, record.rank], number)
    answered = {record.rank for record in records}
    findings = {}
    for (group, number), by_rank in sorted(calls.items()):
        if group not in findings and not all(entry.retired for entry in by_rank.values()):
            behind = {rank for rank in members[group] & answered if latest[group, rank] < number}
            findings[group] = _describe(by_rank, behind, members[group] - answered)
    # A rank that is absent says more than a collective which all have entered.
    return min(findings.values(), default=(0, ""))[1]


def _describe(by_rank: dict[int, Collective], behind: set[int], silent: set[int]) -> tuple[int, str]:
    first = by_rank[min(by_rank)]
    place = f"collective {first.collective_seq_id} of group {'/'.join(filter(None, first.process_group))}"
    kinds = defaultdict(list)
    for rank, entry in by_rank.items():
        kinds[entry.profiling_name.rpartition(":")[2]].append(rank)
    if len(kinds) > 1:
        return 0, f"{place} differs: " + ", but ".join(f"{kind} on {_ranks(ranks)}" for kind, ranks in kinds.items())
    call = f"{next(iter(kinds))} ({place}), which {_ranks(by_rank)} entered"
    if behind:
        return 1, f"{_ranks(behind)} missed {call}"
    if silent:
        return 2, f"{_ranks(silent)} gave no flight record and may have missed {call}"
    return 3, f"no rank missed {call}, but it has not ended"


def _ranks(ranks: Iterable[int]) -> str:
    listed = sorted(ranks)
    more = f" and {len(listed) - 8} more" if listed[8:] else ""
    return f"rank{'s' * (len(listed) > 1)} {', '.join(map(str, listed[:8]))}{more}"
