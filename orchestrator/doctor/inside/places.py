"""The line to blame for a cell's setting."""

from dataclasses import dataclass

from orchestrator.plan.cells import Cell
from orchestrator.spec.playbook import Playbook


@dataclass(frozen=True)
class Places:
    playbook: Playbook | None

    def of(self, cell: Cell, *key: str) -> str:
        return self.playbook.place(cell.choice, *key) if self.playbook else f"cell {cell.id}"

    def of_size(self, cell: Cell, key: str) -> str:
        """Return the line that sets a parallel size: the topology's, unless the playbook sets it."""
        if self.playbook is None or key in cell.settings.parallelism.model_fields_set:
            return self.of(cell, "parallelism", key)
        return self.playbook.topologies[cell.settings.topology].document.place("parallelism", key)
