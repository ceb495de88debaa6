"""Read each cell's model on the nodes, once, for `weights`, `layout` and `model-memory`."""

import json
from collections.abc import Container, Iterator, Sequence

from orchestrator.cluster.cluster import Cluster
from orchestrator.doctor.finding import Finding
from orchestrator.doctor.inside import memory, weights
from orchestrator.doctor.inside.ask import ask_at_length, unanswered
from orchestrator.doctor.inside.shape import read_shape
from orchestrator.doctor.places import Role, roles_of
from orchestrator.engines.checks import ModelShape
from orchestrator.node.checks.models import ModelCopy
from orchestrator.plan.cells import Cell
from orchestrator.plan.served import served
from orchestrator.providers.node import Node
from orchestrator.spec.playbook import Playbook

_CHECKS = ("weights", "layout", "model-memory")
_LIMIT = 120
_VARIABLES = ("HF_HOME", "HF_HUB_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN_PATH")
Seen = dict[str, dict[str, ModelCopy]]
"""Each node's copy, by what the model is used for."""


def check(cluster: Cluster, cells: Sequence[Cell], playbook: Playbook | None, skip: Container[str]) -> list[Finding]:
    wanted = [name for name in _CHECKS if name not in skip]
    if not wanted:
        return []
    servers = [roles_of(playbook, [cell]) for cell in cells]

    def look(node: Node) -> dict[str, ModelCopy]:
        here = [role.cell for roles in servers for role in roles if node.name in role.nodes]
        keys = list(dict.fromkeys(_key(cell, node.name, *one) for cell in here for one in _models(cell).values()))
        found = ask_at_length(cluster, node, "models", {"models": list(map(json.loads, keys))}, _LIMIT)
        return dict(zip(keys, found["models"], strict=True))

    results = cluster.attempt(look)
    findings = unanswered(wanted, results)
    hardware = {name: found for name, node in cluster.nodes.items() if (found := node.host.facts.hardware)}
    for roles in servers:
        shaped = []
        for role in roles:
            used = [name for slots in role.replicas for name in list(slots)[: role.cell.layout.nodes]]
            if not (nodes := [name for name in used if name in results.values]):
                continue
            seen = {
                use: {name: results.values[name][_key(role.cell, name, *model)] for name in nodes}
                for use, model in _models(role.cell).items()
            }
            shape = _shape(role.cell, seen)
            findings += _judge(role, seen, shape)
            shaped += [(role, shape, seen["model"])] if shape else []
        findings += memory.judge(shaped, hardware, {name: site.gpus for name, site in cluster.sites.items()})
    return [one for one in findings if one.check in wanted]


def _models(cell: Cell) -> dict[str, tuple[str, object]]:
    """Return the names and revisions of a replica's models, by what they are used for."""
    model, *others = cell.needs.models
    found: dict[str, tuple[str, object]] = {"model": (model.name, model.revision)}
    if (flag := cell.engine.checks.config_flag) and (path := cell.settings.serve.get(flag)):
        found["config"] = (str(path), model.revision)
    if draft := next((one for one in others if one.weights and "/" in one.name), None):
        found["draft"] = (draft.name, draft.revision)
    return found


def _key(cell: Cell, node: str, name: str, revision: object) -> str:
    env = cell.topology.env | cell.settings.env | cell.topology.nodes[node].env
    own = {variable: env[variable] for variable in _VARIABLES if variable in env}
    return json.dumps({"name": name, "revision": None if revision is None else str(revision), "env": own})


def _shape(cell: Cell, seen: Seen) -> ModelShape | None:
    config = next((one["config"] for one in seen.get("config", seen["model"]).values() if one["config"]), None)
    if config is None or "://" in str(cell.settings.model):
        return None
    return read_shape(config, cell.settings.serve.get(cell.engine.checks.overrides_flag))


def _judge(role: Role, seen: Seen, shape: ModelShape | None) -> Iterator[Finding]:
    cell, place = role.cell, role.place("model")
    names = {use: name for use, (name, _) in _models(cell).items()}
    if "://" in names["model"]:
        yield from (Finding(check, "not_checked", place, f"{names['model']} is not on the nodes") for check in _CHECKS)
        return
    for use, copies in seen.items():
        needs_config = use != "model" or "config" not in seen
        yield from weights.judge(names[use], copies, cell.settings.serve, needs_config, needs_weights=use != "config")
    if shape:
        yield from layout(role, shape)
    else:
        fact = f"no node has a config.json of {names['model']} to read"
        yield from (Finding(check, "not_checked", place, fact) for check in ("layout", "model-memory"))


def layout(role: Role, shape: ModelShape) -> list[Finding]:
    """Check that the model's heads, layers and experts divide by the role's sizes, by its engine's rules."""
    problems = role.cell.engine.checks.layout(served(role.cell, role.name), shape)
    return [role.places.finding("layout", role.cell, problem) for problem in problems]
