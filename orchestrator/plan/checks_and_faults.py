"""Checks and faults, in terms of the other cells and the topology."""

from dataclasses import replace

from orchestrator.errors import InputError
from orchestrator.plan.cells import Cell, matches
from orchestrator.spec.assignments import Reader
from orchestrator.spec.model import suggest
from orchestrator.spec.playbook import Playbook


def fault_problems(playbook: Playbook, cell: Cell) -> list[str]:
    bench, problems = cell.settings.bench, []
    requests = bench.num_warmups + bench.num_prompts
    for number, fault in enumerate(cell.settings.faults):
        place = playbook.place(cell.choice, "faults", number)
        if fault.node and fault.node not in cell.topology.nodes:
            problems.append(
                f"{place}: {cell.topology.name} has no node `{fault.node}`. {suggest(fault.node, cell.topology.nodes)}"
            )
        if fault.after >= requests and not bench.duration:
            problems.append(f"{place}: no request would follow this fault, since there are {requests}. Lower `after`.")
    return problems


def with_references(playbook: Playbook, cells: list[Cell]) -> list[Cell]:
    """Resolve each `same_as` to the matching cell that is otherwise most like the checked one."""
    problems: list[str] = []
    resolved = []
    candidates: dict[str, list[Cell]] = {}
    for cell in cells:
        references = {}
        for number, check in enumerate(cell.settings.checks):
            if not check.same_as or cell.skip_reason:
                continue
            if (key := repr(cell.settings.checks) + str(number)) not in candidates:
                reader = Reader(playbook.document, cell.settings.engine, problems)
                wanted = tuple(reader.mapping(check.same_as, ("checks", number, "same_as")))
                alike = (other for other in cells if other.settings.checks == cell.settings.checks)
                candidates[key] = [other for other in alike if not other.skip_reason and matches(other, wanted)]
            if not candidates[key]:
                place = playbook.place(cell.choice, "checks", number, "same_as")
                problems.append(f"{place}: same_as matches no cell with these checks. Add one to the matrix.")
            elif all(other is not cell for other in candidates[key]):
                nearest = max(
                    candidates[key],
                    key=lambda other: sum(other.axes.get(axis) == value for axis, value in cell.axes.items()),
                )
                references[str(number)] = nearest.id
        resolved.append(replace(cell, references=references) if references else cell)
    if problems:
        raise InputError(problems)
    return resolved
