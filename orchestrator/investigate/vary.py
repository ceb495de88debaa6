"""A cell with some settings changed."""

from dataclasses import replace
from typing import Any

from orchestrator.engines.controls import Changes
from orchestrator.errors import InputError
from orchestrator.plan.cells import Cell, make_cell
from orchestrator.plan.checks_and_faults import fault_problems
from orchestrator.plan.commands import plan_server
from orchestrator.plan.images import cell_problems
from orchestrator.plan.sites import assumed_sites
from orchestrator.secrets import HIDDEN, is_secret
from orchestrator.spec.assignments import Assignment
from orchestrator.spec.playbook import Playbook
from orchestrator.spec.settings import Role, Settings


def vary(playbook: Playbook, cell: Cell, changes: Changes) -> Cell:
    """Raises InputError if there can be no such cell."""
    if any({"parallelism", "serve", "roles"} & {*path} for path in changes):
        gone = [path for path, value in changes.items() if value is None]
        pins = {at: one for at, one in _as_read(playbook, cell).items() if not any(at[: len(p)] == p for p in gone)}
        changes = {**pins, **changes}
    kept = [one for one in cell.choice if not any(one.path[: len(path)] == path for path in changes)]
    varied = make_cell(playbook, (*kept, *(Assignment(path, value, playbook.name) for path, value in changes.items())))
    if problems := [
        *filter(None, [varied.skip_reason]),
        *fault_problems(playbook, varied),
        *cell_problems(playbook, varied),
    ]:
        raise InputError(problems)
    try:
        plan_server(varied, assumed_sites(varied.topology))
    except ValueError as error:
        raise InputError(f"{playbook.name}: {error}.") from None
    return replace(varied, references=cell.references, expect=cell.expect)


def _as_read(playbook: Playbook, cell: Cell) -> Changes:
    """Return the settings whose reading depended on others, such as a tp that was written as the count of all ranks.

    They are written out, so that a change of those others leaves them as they are.
    """
    data: Any = playbook.data(cell.choice)
    holders: list[tuple[tuple[str, ...], Any, Settings | Role]] = [((), data, cell.settings)]
    holders += [(("roles", name), data["roles"][name] or {}, role) for name, role in cell.settings.roles.items()]
    found: dict[tuple[str, ...], object] = {}
    for at, written, read in holders:
        for name in sorted((written.get("serve") or {}).keys() ^ read.serve.keys()):
            found[*at, "serve", name] = read.serve.get(name)
        tp = (written.get("parallelism") or {}).get("tp")
        if "tp" in read.parallelism.model_fields_set and str(tp) != str(read.parallelism.tp):
            found[*at, "parallelism", "tp"] = read.parallelism.tp
    return found


def try_vary(playbook: Playbook, cell: Cell, changes: Changes) -> Cell | None:
    """None if there can be no such cell, or if it is the same one."""
    try:
        varied = vary(playbook, cell, changes)
    except InputError:
        return None
    return None if varied.values == cell.values else varied


def shown(changes: Changes) -> str:
    return ", ".join(_words(Assignment(path, value, "").dotted, value) for path, value in changes.items())


def _words(key: str, value: Any) -> str:
    if value is None:
        return f"no {key}"
    if is_secret(key.rpartition(".")[2]):
        return f"{key}={HIDDEN}"
    return f"{key}={str(value).lower() if isinstance(value, bool) else value}"
