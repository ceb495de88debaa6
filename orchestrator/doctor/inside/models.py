"""Read each cell's model on the nodes, once, for `weights`, `layout` and `model-memory`."""

import json
from collections.abc import Container, Iterator, Sequence

from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.node import Node
from orchestrator.doctor.finding import Finding
from orchestrator.doctor.inside import layout, memory, weights
from orchestrator.doctor.inside.ask import ask_at_length, unanswered
from orchestrator.doctor.inside.places import Places
from orchestrator.doctor.inside.shape import read_shape
from orchestrator.node.checks.models import ModelCopy
from orchestrator.plan.cells import Cell

_CHECKS = ("weights", "layout", "model-memory")
_LIMIT = 120
_VARIABLES = ("HF_HOME", "HF_HUB_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN_PATH")


def check(cluster: Cluster, cells: Sequence[Cell], places: Places, skip: Container[str]) -> list[Finding]:
    wanted = [name for name in _CHECKS if name not in skip]
    if not wanted:
        return []

    def look(node: Node) -> dict[str, ModelCopy]:
        keys = list(dict.fromkeys(_key(cell, node.name, *one) for cell in cells for one in _models(cell).values()))
        found = ask_at_length(cluster, node, "models", {"models": list(map(json.loads, keys))}, _LIMIT)
        return dict(zip(keys, found["models"], strict=True))

    results = cluster.attempt(look)
    findings = unanswered(wanted, results)
    for cell in cells:
        nodes = [name for name in list(cluster.nodes)[: cell.layout.nodes] if name in results.values]
        seen = {
            role: {name: results.values[name][_key(cell, name, *model)] for name in nodes}
            for role, model in _models(cell).items()
        }
        if nodes:
            findings += [one for one in _judge(cluster, cell, seen, places) if one.check in wanted]
    return findings


def _models(cell: Cell) -> dict[str, tuple[str, object]]:
    """Return the names and revisions of a cell's models, by role."""
    flags = cell.settings.serve
    found = {"model": (str(cell.settings.model), flags.get("revision"))}
    if path := flags.get("hf-config-path"):
        found["config"] = (str(path), flags.get("revision"))
    draft = flags.get("speculative-config")
    if isinstance(draft, dict) and "/" in str(draft.get("model")):
        found["draft"] = (str(draft["model"]), draft.get("revision"))
    return found


def _key(cell: Cell, node: str, name: str, revision: object) -> str:
    env = cell.topology.env | cell.settings.env | cell.topology.nodes[node].env
    own = {variable: env[variable] for variable in _VARIABLES if variable in env}
    return json.dumps({"name": name, "revision": None if revision is None else str(revision), "env": own})


def _judge(cluster: Cluster, cell: Cell, seen: dict[str, dict[str, ModelCopy]], places: Places) -> Iterator[Finding]:
    flags, names = cell.settings.serve, {role: name for role, (name, _) in _models(cell).items()}
    place = places.of(cell, "model")
    if "://" in names["model"]:
        yield from (Finding(check, "not_checked", place, f"{names['model']} is not on the nodes") for check in _CHECKS)
        return
    for role, copies in seen.items():
        needs_config = role != "model" or "config" not in seen
        yield from weights.judge(names[role], copies, flags, needs_config, needs_weights=role != "config")
    config = next((one["config"] for one in seen.get("config", seen["model"]).values() if one["config"]), None)
    if config is None:
        fact = f"no node has a config.json of {names['model']} to read"
        yield from (Finding(check, "not_checked", place, fact) for check in ("layout", "model-memory"))
        return
    shape = read_shape(config, flags)
    yield from layout.judge(cell, shape, places)
    hardware = {name: found for name, node in cluster.nodes.items() if (found := node.host.facts.hardware)}
    gpus = {name: site.gpus for name, site in cluster.sites.items()}
    yield from memory.judge(cell, shape, seen["model"], hardware, gpus, places)
