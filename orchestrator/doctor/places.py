"""A cell's roles, and the line to blame for a setting of each."""

from collections.abc import Iterable
from dataclasses import dataclass

from orchestrator.doctor.finding import Finding
from orchestrator.engines.checks import Problem
from orchestrator.plan.cells import Cell
from orchestrator.spec.playbook import Playbook


@dataclass(frozen=True)
class Places:
    playbook: Playbook | None
    role: str | None = None
    """Its own settings are blamed before the base's. This is None for a server without roles."""

    def of(self, cell: Cell, *key: str) -> str:
        if self.playbook is None:
            return f"cell {cell.id}"
        if self.overrides(cell, *key):
            return self.playbook.place(cell.choice, "roles", str(self.role), *key)
        if key[0] == "parallelism" and key[1] not in cell.settings.parallelism.model_fields_set:
            return self.playbook.topologies[cell.settings.topology].document.place(*key)
        return self.playbook.place(cell.choice, *key)

    def overrides(self, cell: Cell, *key: str) -> bool:
        """Tell whether the role itself sets the key."""
        found: object = self.playbook.data(cell.choice) if self.playbook and self.role else None
        for part in ("roles", self.role, *key):
            found = found.get(part) if isinstance(found, dict) else None
        return found is not None

    def about(self, fact: str) -> str:
        return f"{self.role}: {fact}" if self.role else fact

    def finding(self, check: str, cell: Cell, problem: Problem) -> Finding:
        return Finding(check, problem.severity, self.of(cell, *problem.key), self.about(problem.fact), problem.remedy)


@dataclass(frozen=True)
class Role:
    """One role of a server. A server without roles is one."""

    name: str
    cell: Cell
    """One replica, with the role's settings in force."""
    places: Places
    replicas: list[dict[str, slice]]
    """For each, its share of each of its nodes' GPUs."""

    @property
    def nodes(self) -> list[str]:
        return list(dict.fromkeys(node for slots in self.replicas for node in slots))

    def place(self, *key: str) -> str:
        return self.places.of(self.cell, *key)


def roles_of(playbook: Playbook | None, cells: Iterable[Cell]) -> list[Role]:
    """Return the roles that run the model, so not the router."""
    return [
        Role(
            name,
            worker,
            Places(playbook, name if cell.settings.roles else None),
            [one.slots for one in cell.replicas if one.role == name],
        )
        for cell in cells
        for name, worker in cell.workers.items()
    ]
