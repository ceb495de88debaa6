"""`flags`: the image's own parsers accept every planned command line, and it has what a split and a router need."""

import difflib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import cast

from orchestrator.cluster.cluster import Cluster
from orchestrator.doctor.finding import Finding
from orchestrator.doctor.inside.ask import ask_at_length, unanswered
from orchestrator.doctor.places import Places
from orchestrator.hosts.fanout import fan_out
from orchestrator.node.checks.flags import Answer, Command, Parsed, Refusal
from orchestrator.plan.cells import Cell
from orchestrator.plan.commands import Sites, plan_cluster, plan_server
from orchestrator.secrets import is_secret
from orchestrator.spec.playbook import Playbook
from orchestrator.spec.settings import DECODE, PREFILL, ROUTER

_IMPORT_SECONDS = 180


@dataclass(frozen=True)
class Planned:
    command: Command
    cell: Cell
    """With the role's settings in force."""
    places: Places
    connector: tuple[str, str] | None


def check(cluster: Cluster, cells: Sequence[Cell], playbook: Playbook | None) -> list[Finding]:
    """Parse every command line in one process on the head. `versions` checks that other nodes have the same engine."""
    head, planned = cluster.head, commands_of(cells, cluster.sites, playbook)
    request, limit = {"commands": [one.command for one in planned]}, _IMPORT_SECONDS + len(planned)
    results = fan_out([head.name], lambda _: ask_at_length(cluster, head, "flags", request, limit))
    if results.errors:
        return unanswered(["flags"], results)
    return list(judge(head.name, planned, cast(Answer, results.values[head.name])))


def commands_of(cells: Sequence[Cell], sites: Sites, playbook: Playbook | None) -> list[Planned]:
    """Return each different command, but for a router that the playbook brings itself."""
    planned: dict[str, Planned] = {}
    for whole in cells:
        given = plan_cluster(whole.topology, sites).nodes[0].env.keys()
        for job in plan_server(whole, sites).server_jobs:
            cell = whole.of_role(job.role)
            if job.role == ROUTER and cell.settings.command:
                continue
            connector = cell.engine.checks.connector(cell.settings.serve) if job.role in (PREFILL, DECODE) else None
            env = {name: job.env[name] for name in sorted(job.env.keys() - given) if not is_secret(name)}
            command: Command = {"argv": job.argv, "env": env, "connector": connector[0] if connector else None}
            places = Places(playbook, job.role if whole.settings.roles else None)
            planned.setdefault(repr(command), Planned(command, cell, places, connector))
    return list(planned.values())


def judge(node: str, planned: Sequence[Planned], answer: Answer) -> Iterator[Finding]:
    for one, parsed in zip(planned, answer["commands"], strict=True):
        title, parser = one.cell.engine.traits.title, answer["parsers"][parsed["program"]]
        if error := parser["error"]:
            fact = f"`{parsed['program']}` cannot be imported: {error}"
            if one.places.role == ROUTER:
                yield Finding("flags", "error", node, fact, _install(*one.cell.engine.traits.router_needs))
            else:
                yield Finding("flags", "error", node, fact, f"Set `image` to one with a recent {title} that works")
        if one.connector and (error := parsed["connector_error"]):
            fact = f"the KV connector `{one.connector[0]}` cannot be imported: {error}"
            yield Finding("flags", "error", node, fact, _install(one.connector[1]))
        name = f"{title}'s router" if one.places.role == ROUTER else title
        for refusal in parsed["refusals"]:
            yield _finding(one, refusal, parsed, f"{name} {parser['version']}".strip(), parser["known"])


def _install(*distributions: str) -> str:
    return f"Install {' and '.join(distributions)} in the image or environment, with what it needs"


def _finding(planned: Planned, refusal: Refusal, parsed: Parsed, engine: str, known: list[str]) -> Finding:
    cell, places, flag = planned.cell, planned.places, refusal["flag"]
    key = cell.engine.checks.written_as(flag, cell.settings.serve) if flag else None
    place = places.of(cell, "serve", key) if key else places.of(cell, "serve")
    fact = f"{engine} has no flag {flag}" if refusal["unknown"] else f"{engine} refuses the flags: {refusal['said']}"
    if flag and key and key.lstrip("-") not in flag:
        fact = f"`{key}` becomes {flag}, and {fact}"
    if flag and not key and refusal["unknown"]:
        place = places.of(cell, "image")
        other = " or the other `launcher`" * (cell.engine.traits.on_ray and not places.role)
        remedy = f"The plan calls for that flag, so use a newer image{other}"
    elif flag and refusal["unknown"]:
        close = difflib.get_close_matches(flag, known, 1, 0.8)
        remedy = f"Write {close[0]} if you meant that, or remove it" if close else "Remove it, or use another image"
    else:
        remedy = f"See `{parsed['program']} --help` in the image"
    return Finding("flags", "error", place, places.about(fact), remedy)
