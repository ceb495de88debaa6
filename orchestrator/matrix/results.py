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


class Results:
    def __init__(self, run: RunFolder, playbook: str, cells: list[Cell]) -> None:
        self.run = run
        self.playbook = playbook
        self.problems: list[str] = []
        """Faults of the test bed that belong to no cell."""
        self.interrupted = False
        self._finished = False
        self._rows = {cell.id: self._row(cell, Verdict("skipped", cell.skip_reason or "not run")) for cell in cells}
        self._next_write = 0.0
        self._write()

    def _row(self, cell: Cell, verdict: Verdict, folder: Path | None = None, seconds: float = 0) -> dict[str, Any]:
        return {
            "id": cell.id,
            "axes": cell.axes,
            **asdict(verdict),
            "expected": cell.expect.outcome if cell.expect else "pass",
            "unmet": [] if cell.skip_reason else unmet(cell.expect, verdict, folder),
            "folder": folder and str(folder.relative_to(self.run.path)),
            "seconds": seconds,
        }

    def record(self, cell: Cell, folder: Path) -> dict[str, Any]:
        """Judge an attempt from what is on disk."""
        evidence = Evidence.read(folder)
        verdict = judge(evidence, folder) if evidence else Verdict("inconclusive", "no evidence was written")
        seconds = round(sum(evidence.seconds.values()), 3) if evidence else 0
        row = self._rows[cell.id] = self._row(cell, verdict, folder, seconds)
        self.run.event("cell_finished", cell=cell.id, outcome=verdict.outcome, folder=row["folder"])
        if time.monotonic() >= self._next_write:
            self._write()
        return row

    def finish(self) -> dict[str, Any]:
        self._finished = True
        return self._write()

    def _exit_status(self) -> int:
        rows = self._rows.values()
        if self.interrupted:
            return 130
        if self.problems or any(row["outcome"] == "inconclusive" for row in rows):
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
