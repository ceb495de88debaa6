"""A cell with some settings changed."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from orchestrator.errors import InputError
from orchestrator.plan.cells import Cell, make_cell
from orchestrator.plan.checks_and_faults import fault_problems
from orchestrator.plan.images import cell_problems
from orchestrator.secrets import HIDDEN, is_secret
from orchestrator.spec.assignments import Assignment
from orchestrator.spec.playbook import Playbook

Changes = Mapping[Any, Any]
"""Values by the path of their setting. None removes it."""


def vary(playbook: Playbook, cell: Cell, changes: Changes) -> Cell:
    """Raises InputError if there can be no such cell."""
    kept = [one for one in cell.choice if not any(one.path[: len(path)] == path for path in changes)]
    varied = make_cell(playbook, (*kept, *(Assignment(path, value, playbook.name) for path, value in changes.items())))
    if problems := [
        *filter(None, [varied.skip_reason]),
        *fault_problems(playbook, varied),
        *cell_problems(playbook, varied),
    ]:
        raise InputError(problems)
    return replace(varied, references=cell.references, expect=cell.expect)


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
