"""Changes that are written for a plain server, made to hold in a cell with roles. Pure."""

from collections.abc import Collection
from typing import Any

from orchestrator.engines.controls import Changes
from orchestrator.plan.cells import Cell
from orchestrator.plan.served import served
from orchestrator.spec.settings import ROUTER

_OF_A_ROLE = ("serve", "env", "parallelism", "model")


def reach(cell: Cell, changes: Changes, roles: Collection[str] = ()) -> Changes:
    """Return the changes that put these in force in the roles named, or in all, and leave the others as they are."""
    workers = cell.workers
    found: dict[tuple[str, ...], object] = {}
    wanted = {
        role: cell.engine.shrinking.completed(served(worker, role), changes)
        for role, worker in workers.items()
        if role in roles or not roles
    }
    for path in dict.fromkeys(path for own in wanted.values() for path in own):
        values = {role: own[path] for role, own in wanted.items() if path in own}
        value = next(iter(values.values()))
        if not cell.settings.roles or path[0] not in _OF_A_ROLE or path[:2] in (("serve", "host"), ("serve", "port")):
            found[path] = value
            continue
        own = {role: _at(cell.values["roles"][role], path) for role in workers}
        if len(values) == len(workers):
            found |= {path: value} | {("roles", role, *path): None for role in workers if own[role] is not None}
        elif value is not None:
            found |= {("roles", role, *path): value for role in values}
        else:
            found |= {("roles", role, *path): None for role in values if own[role] is not None}
            if _at(cell.values, path) is not None:  # A role cannot unset the base's, so the others take it over.
                others = {role: _at(worker.values, path) for role, worker in workers.items() if role not in values}
                found |= {path: None} | {("roles", role, *path): kept for role, kept in others.items()}
    return found


def _at(data: Any, path: tuple[str, ...]) -> object:
    for key in path:
        data = data.get(key) if isinstance(data, dict) else None
    return data


def failed_role(cell: Cell, role: str | None) -> str:
    """Return the role that a verdict names if it runs the model, and otherwise the last to see a request."""
    return role if role in cell.workers else min(cell.workers)  # `decode` comes before `prefill`.


def one_replica_each(cell: Cell) -> Changes:
    return {("roles", name, "replicas"): 1 for name, role in cell.settings.roles.items() if role.replicas > 1}


def without_roles(cell: Cell, role: str) -> Changes:
    """Return the changes that make one replica of the role the whole server, or none if it cannot be."""
    settings = cell.settings
    if not (settings.roles and cell.engine.traits.managed) or any(one.role == ROUTER for one in settings.faults):
        return {}
    worker, own = cell.workers[role], settings.roles[role]
    found: dict[tuple[str, ...], object] = {("roles",): None}
    for name, value in worker.settings.serve.items():
        if name.startswith(cell.engine.shrinking.of_a_split):
            found |= {("serve", name): None} if name in settings.serve else {}
        elif name in own.serve:
            found["serve", name] = value
    found |= {("env", name): value for name, value in own.env.items()}
    found |= {("parallelism", key): value for key, value in own.parallelism.model_dump(exclude_unset=True).items()}
    found |= {("model",): own.model} if own.model else {}
    found |= {("launcher",): "native"} if cell.engine.traits.on_ray else {}  # As it was with roles.
    if any(one.role or one.node for one in settings.faults):
        found["faults",] = [one.model_dump(include={"action", "after"}) for one in settings.faults]
    return found
