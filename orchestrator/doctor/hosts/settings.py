"""Settings that are in the wrong place, or were mangled on their way into the file."""

import json
import os
import re
from collections.abc import Iterator
from itertools import pairwise

from orchestrator.doctor.finding import Finding, Severity
from orchestrator.doctor.hosts.check_input import CheckInput
from orchestrator.engines.vllm.launch import PER_NODE_VARIABLES
from orchestrator.plan.commands import plan_server
from orchestrator.plan.sites import assumed_sites
from orchestrator.secrets import is_secret

_ENGINE_VARIABLE = re.compile(r"(?:NCCL|GLOO|VLLM|UCX)_[A-Z0-9_]+")
_OWN_TO_A_NODE = re.compile(r"VLLM_HOST_IP|.*_IFNAME|.*_DEVICES|.*_HOST|.*_PORT|NCCL_DEBUG.*|VLLM_LOGGING.*")
_LOOKS_LIKE_JSON = re.compile(r"""['"\\]*\{.*:.*|['"\\]*\{.*\}['"]*""", re.S)


def check(given: CheckInput) -> Iterator[Finding]:
    yield from _placement(given)
    for cell in given.servers:
        argv = plan_server(cell, assumed_sites(cell.topology)).argv(cell.topology.head, "serve") or []
        for flag, word in pairwise(argv):
            if (
                flag.startswith("--")
                and "template" not in flag
                and _LOOKS_LIKE_JSON.fullmatch(word)
                and not _is_json(word)
            ):
                key = ("serve", flag[2:]) if flag[2:] in cell.settings.serve else ("command",)
                fact = f"the value of {flag} would arrive as {word[:80]}, which is not JSON"
                remedy = "Write it as a YAML mapping under `serve`: it is quoted exactly once"
                # Another server may want another syntax, such as Python's.
                severity: Severity = "error" if cell.settings.engine == "vllm" else "warning"
                yield Finding("json-flags", severity, given.place(cell, *key), fact, remedy)


def _is_json(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except (ValueError, RecursionError):
        return False


def _placement(given: CheckInput) -> Iterator[Finding]:
    """Find variables that would miss a node. Ray's workers get only the environment of their own `ray start`."""
    topology = given.topology
    for cell in given.servers:
        inline = re.findall(rf"\b({_ENGINE_VARIABLE.pattern})=", cell.settings.command or "")
        if inline and cell.topology.launcher == "ray":
            fact = f"{', '.join(inline)} is set in the command, where Ray's workers never see it"
            yield Finding("env-placement", "warning", given.place(cell, "command"), fact, "Move it to `env`")
    own = {name for node in topology.nodes.values() for name in node.env}
    for name in sorted(filter(_ENGINE_VARIABLE.fullmatch, own)):
        has = {one.node: one for one in given.variable(name)}
        lacking = [node for node in given.facts if node not in has]
        if has and lacking and name not in PER_NODE_VARIABLES and not _OWN_TO_A_NODE.fullmatch(name):
            fact = f"{name} is set on {', '.join(has)} but not on {', '.join(lacking)}"
            yield Finding(
                "env-placement", "warning", next(iter(has.values())).place, fact, "Move it to the top-level `env`"
            )
    inherits = topology.runtime == "process" and not any(node.ssh for node in topology.nodes.values())
    passed = {name for cell in given.servers for name in cell.settings.secrets}
    exported = [name for name in os.environ if _ENGINE_VARIABLE.fullmatch(name) and not is_secret(name)]
    if not inherits and (lost := [name for name in exported if name not in passed and not any(given.variable(name))]):
        fact = f"{', '.join(sorted(lost))} is exported here, and reaches no node"
        yield Finding("env-placement", "warning", "this shell", fact, "Put it in `env`, or unset it")
