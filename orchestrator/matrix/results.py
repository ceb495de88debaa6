"""The results of a run so far, kept on disk as they come."""

import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

from orchestrator.plan.cells import Cell
from orchestrator.report.junit import junit
from orchestrator.store.evidence import Evidence
from orchestrator.store.files import write_text
from orchestrator.store.run import FORMAT, RunFolder
from orchestrator.verdict.expect import unmet
from orchestrator.verdict.judge import Verdict, judge
from orchestrator.verdict.logs import Rules
from orchestrator.verdict.repeats import combine


def _seconds(folder: Path) -> float:
    return evidence.seconds.get("total", 0) if (evidence := Evidence.read(folder)) else 0


class Results:
    def __init__(self, run: RunFolder, playbook: str, cells: list[Cell], rules: Rules) -> None:
        self.rules = rules
        self.run = run
        self.playbook = playbook
        self.problems: list[str] = []
        """Faults of the test bed that belong to no cell."""
        self.interrupted = False
        self.kept: str | None = None
        """The cell whose cluster was left up."""
        self._finished = False
        self._cells = {cell.id: cell for cell in cells}
        self._attempts: dict[str, list[tuple[Path, Verdict]]] = {cell.id: [] for cell in cells}
        self._rows = {cell.id: self._row(cell) for cell in cells}
        self._next_write = 0.0
        self._write()

    def _row(self, cell: Cell) -> dict[str, Any]:
        attempts = self._attempts[cell.id]
        verdict, folder = Verdict("skipped", cell.skip_reason or "not run"), None
        if attempts:
            number, verdict = combine([one for _, one in attempts], cell.settings.repeats)
            folder = attempts[number][0]
        # Every failure of a repeated cell must be the expected one, so that a second bug cannot hide behind the first.
        judged = [(verdict, folder), *((one, at) for at, one in attempts if one.outcome != "pass" and at != folder)]
        problems = [] if cell.skip_reason else [text for one, at in judged for text in unmet(cell.expect, one, at)]
        return {
            "id": cell.id,
            "axes": cell.axes,
            **asdict(verdict),
            "expected": cell.expect.outcome if cell.expect else "pass",
            "unmet": list(dict.fromkeys(problems)),
            "folder": folder and str(folder.relative_to(self.run.path)),
            "attempts": [one.outcome for _, one in attempts],
            "seconds": round(sum(_seconds(at) for at, _ in attempts), 3),
        }

    def record(self, cell: Cell, folder: Path) -> Verdict:
        """Judge an attempt from what is on disk."""
        verdict = judge(folder, self.rules)
        self._attempts[cell.id].append((folder, verdict))
        self._rows[cell.id] = self._row(cell)
        self.run.event("cell_finished", cell=cell.id, attempt=int(folder.name), outcome=verdict.outcome)
        if time.monotonic() >= self._next_write:
            self._write()
        return verdict

    def finish(self) -> dict[str, Any]:
        for cell in self._cells.values():
            if cell.references:  # Its reference may have run after it.
                self._attempts[cell.id] = [(at, judge(at, self.rules)) for at, _ in self._attempts[cell.id]]
                self._rows[cell.id] = self._row(cell)
        self._finished = True
        return self._write()

    def _exit_status(self) -> int:
        rows = self._rows.values()
        if self.interrupted:
            return 130
        if self.problems or any("inconclusive" in (row["outcome"], *row["attempts"]) for row in rows):
            return 3
        return 1 if any(row["unmet"] for row in rows) else 0

    def _write(self) -> dict[str, Any]:
        began = time.monotonic()
        summary: dict[str, Any] = self.run.hide(
            {
                "format": FORMAT,
                "playbook": self.playbook,
                "folder": str(self.run.path),
                "finished": self._finished,
                "exit_status": self._exit_status() if self._finished else None,
                "problems": self.problems,
                "kept": self.kept,
                "cells": list(self._rows.values()),
            }
        )
        self.run.write("summary.json", summary)
        # Until the run ends, a CI system that reads this file must not take it for green.
        unfinished = [] if self._finished and not self.interrupted else ["the run did not finish"]
        write_text(self.run.path / "junit.xml", junit(summary | {"problems": summary["problems"] + unfinished}))
        # Rewriting a large summary after every cell would make a run quadratic.
        self._next_write = time.monotonic() + 20 * (time.monotonic() - began) * (len(self._rows) > 50)
        return summary
