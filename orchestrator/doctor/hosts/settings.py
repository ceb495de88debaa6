"""Settings that are in the wrong place, or were mangled on their way into the file."""

import json
import os
import re
from collections.abc import Iterator
from itertools import pairwise

from orchestrator.doctor.finding import Finding, Severity
from orchestrator.doctor.hosts.check_input import CheckInput
from orchestrator.doctor.places import Places
from orchestrator.engines import ENGINES
from orchestrator.plan.cells import Cell
from orchestrator.plan.commands import plan_server
from orchestrator.plan.sites import assumed_sites
from orchestrator.secrets import is_secret
from orchestrator.spec.settings import ROUTER

_ENGINE_VARIABLE = re.compile(r"(?:NCCL|GLOO|VLLM|SGLANG|UCX)_[A-Z0-9_]+")
_OWN_TO_A_NODE = re.compile(r".*_HOST_IP|.*_IFNAME|.*_DEVICES|.*_HOST|.*_PORT|NCCL_DEBUG.*|.*_LOGGING.*")
_PER_NODE = {name for engine in ENGINES.values() for name in engine.traits.per_node_variables}
_LOOKS_LIKE_JSON = re.compile(r"""['"\\]*\{.*:.*|['"\\]*\{.*\}['"]*""", re.S)


def check(given: CheckInput) -> Iterator[Finding]:
    yield from _placement(given)
    for cell in given.servers:
        for job in plan_server(cell, assumed_sites(cell.topology)).server_jobs:
            places = Places(given.playbook, job.role if cell.settings.roles else None)
            yield from _mangled_json(job.argv, cell, job.role, places)


def _mangled_json(argv: list[str], whole: Cell, role: str, places: Places) -> Iterator[Finding]:
    for flag, word in pairwise(argv):
        if flag.startswith("--") and "template" not in flag and _LOOKS_LIKE_JSON.fullmatch(word) and not _is_json(word):
            cell = whole.of_role(role)
            name = cell.engine.checks.written_as(flag, cell.settings.serve)
            fact = f"the value of {flag} would arrive as {word[:80]}, which is not JSON"
            remedy = "Write it as a YAML mapping under `serve`: it is quoted exactly once"
            # Another program may want another syntax, such as Python's.
            severity: Severity = "error" if cell.engine.traits.managed and role != ROUTER else "warning"
            place = places.of(cell, "serve", name) if name else places.of(cell, "command")
            yield Finding("json-flags", severity, place, fact, remedy)


def _is_json(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except (ValueError, RecursionError):
        return False


def _placement(given: CheckInput) -> Iterator[Finding]:
    """Find variables that would miss a node. Ray's workers get only the environment of their own `ray start`."""
    topology = given.topology
    for role in given.roles:
        inline = re.findall(rf"\b({_ENGINE_VARIABLE.pattern})=", role.cell.settings.command or "")
        if inline and role.cell.topology.launcher == "ray":
            fact = f"{', '.join(inline)} is set in the command, where Ray's workers never see it"
            yield Finding("env-placement", "warning", role.place("command"), fact, "Move it to `env`")
    own = {name for node in topology.nodes.values() for name in node.env}
    for name in sorted(filter(_ENGINE_VARIABLE.fullmatch, own)):
        has = {one.node: one for one in given.variable(name)}
        lacking = [node for node in given.facts if node not in has]
        if has and lacking and name not in _PER_NODE and not _OWN_TO_A_NODE.fullmatch(name):
            fact = f"{name} is set on {', '.join(has)} but not on {', '.join(lacking)}"
            yield Finding(
                "env-placement", "warning", next(iter(has.values())).place, fact, "Move it to the top-level `env`"
            )
    inherits = topology.is_local and not topology.isolated
    passed = {name for cell in given.servers for name in cell.settings.secrets}
    exported = [name for name in os.environ if _ENGINE_VARIABLE.fullmatch(name) and not is_secret(name)]
    if not inherits and (lost := [name for name in exported if name not in passed and not any(given.variable(name))]):
        fact = f"{', '.join(sorted(lost))} is exported here, and reaches no node"
        yield Finding("env-placement", "warning", "this shell", fact, "Put it in `env`, or unset it")
