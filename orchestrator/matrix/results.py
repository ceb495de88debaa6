"""The results of a run so far, kept on disk as they come."""

import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from orchestrator.errors import OrchestratorError
from orchestrator.matrix.summary import exit_status, write_summary
from orchestrator.plan.cells import Cell
from orchestrator.report import write_reports
from orchestrator.spec.stored_gaps import log_bytes
from orchestrator.store.evidence import Evidence
from orchestrator.store.run import FORMAT, RunFolder
from orchestrator.verdict.compare import compare_runs
from orchestrator.verdict.expect import unmet
from orchestrator.verdict.judge import Verdict, judge
from orchestrator.verdict.logs import Rules
from orchestrator.verdict.repeats import combine

Earlier = Mapping[str, list[tuple[Path, Verdict, str]]]


def _seconds(folder: Path) -> float:
    return evidence.seconds.get("total", 0) if (evidence := Evidence.read(folder)) else 0


class Results:
    def __init__(
        self,
        run: RunFolder,
        playbook: str,
        cells: list[Cell],
        rules: Rules,
        earlier: Earlier,
        shard: dict[str, Any] | None,
    ) -> None:
        self.run = run
        self.playbook = playbook
        self.rules = rules
        self.shard = shard
        self.problems: list[str] = []
        """Faults of the test bed that belong to no cell."""
        self.interrupted = False
        self.stopped: str | None = None
        """Why no further attempt starts."""
        self.kept: str | None = None
        """The cell whose cluster was left up."""
        self.keys: dict[str, tuple[str, str]] = {}
        """What each cell's new attempts are marked with: its settings and its software."""
        self._earlier = dict(earlier)
        self.cells = {cell.id: cell for cell in cells}
        self._attempts: dict[str, list[tuple[Path, Verdict]]] = {}
        self._rows: dict[str, dict[str, Any]] = {}
        self._lock = threading.Lock()
        self._next_write = 0.0
        for cell in cells:
            found = earlier.get(cell.id)
            self._adopt(cell, found[-1][2] if found else "")
        self._write(finished=False)

    def _adopt(self, cell: Cell, software: str) -> None:
        same = [(folder, verdict) for folder, verdict, key in self._earlier.get(cell.id, ()) if key == software]
        self._attempts[cell.id] = same
        self._rows[cell.id] = self._row(cell)

    def settle(self, cell: Cell, settings: str, software: str, retry_failed: bool) -> None:
        """Now that the software is known, keep only the earlier attempts that had the same."""
        self.keys[cell.id] = (settings, software)
        self._adopt(cell, software)
        if retry_failed and self.falls_short(cell):
            for folder, _ in self._attempts[cell.id]:
                (folder / "retried").touch()
            self._attempts[cell.id] = []
            self._rows[cell.id] = self._row(cell)

    def add(self, cell: Cell, settings: str, software: str, earlier: list[tuple[Path, Verdict, str]]) -> None:
        """A cell that a search has come to."""
        self.cells[cell.id], self._earlier[cell.id] = cell, earlier
        self.settle(cell, settings, software, retry_failed=False)

    def attempts(self, cell: Cell) -> list[tuple[Path, Verdict]]:
        return self._attempts[cell.id]

    def tried(self, cell: Cell) -> int:
        return len(self._attempts[cell.id])

    def falls_short(self, cell: Cell) -> bool:
        """Whether the cell has missed its expectation, whatever its remaining repeats bring."""
        row, done = self._rows[cell.id], self.tried(cell) >= cell.settings.repeats
        return bool(row["unmet"]) and (done or any(outcome != "pass" for outcome in row["attempts"]))

    def stop(self, reason: str) -> None:
        self.stopped = self.stopped or reason

    def _row(self, cell: Cell) -> dict[str, Any]:
        attempts = self._attempts[cell.id]
        not_run = f"not run: {self.stopped}" if self.stopped else "not run"
        verdict, folder = Verdict("skipped", cell.skip_reason or not_run), None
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
            "folders": [str(at.relative_to(self.run.path)) for at, _ in attempts],
            "attempts": [one.outcome for _, one in attempts],
            "log_bytes": [log_bytes(at) for at, _ in attempts],
            "repeats": cell.settings.repeats,
            "seconds": round(sum(_seconds(at) for at, _ in attempts), 3),
        }

    def record(self, cell: Cell, folder: Path) -> Verdict:
        """Judge an attempt from what is on disk."""
        verdict = judge(folder, self.rules)
        with self._lock:
            self._attempts[cell.id].append((folder, verdict))
            self._rows[cell.id] = self._row(cell)
            self.run.event("cell_finished", cell=cell.id, attempt=int(folder.name), outcome=verdict.outcome)
            if time.monotonic() >= self._next_write:
                self._write(finished=False)
        return verdict

    def finish(self, baseline: Path | None, thresholds: Sequence[str]) -> dict[str, Any]:
        for cell in self.cells.values():
            if cell.references:  # Its reference may have run after it.
                self._attempts[cell.id] = [(at, judge(at, self.rules)) for at, _ in self._attempts[cell.id]]
            if cell.references or not self._attempts[cell.id]:
                self._rows[cell.id] = self._row(cell)
        summary = self._write(finished=True)
        if baseline and not self.interrupted:
            try:
                comparison = compare_runs(baseline, self.run.path, thresholds, summary=summary)
                summary |= {"comparison": comparison.to_json(), "comparison_lines": comparison.lines()}
                summary["exit_status"] = max(summary["exit_status"], comparison.exit_status)
            except OrchestratorError as error:
                summary |= {"problems": summary["problems"] + error.problems, "exit_status": 3}
            write_summary(self.run.path, summary)
        write_reports(self.run.path, summary)
        return summary

    def conclude(self, status: int, findings: dict[str, Any]) -> dict[str, Any]:
        """End a search, in which a cell that fails is no surprise."""
        rows: list[dict[str, Any]] = [
            row | {"expected": row["outcome"], "unmet": [], "trial": True}
            for row in self._rows.values()
            if row["folder"]
        ]
        status = 130 if self.interrupted else 3 if self.problems else status
        summary = self._write(finished=True, cells=rows, exit_status=status, findings=findings)
        write_reports(self.run.path, summary)
        return summary

    def _write(self, finished: bool, **instead: Any) -> dict[str, Any]:
        began, rows = time.monotonic(), list(self._rows.values())
        summary: dict[str, Any] = self.run.hide(
            {
                "format": FORMAT,
                "playbook": self.playbook,
                "folder": str(self.run.path),
                "finished": finished,
                "exit_status": (130 if self.interrupted else exit_status(rows, self.problems)) if finished else None,
                "problems": self.problems,
                "stopped": self.stopped,
                "kept": self.kept,
                "shard": self.shard,
                "cells": rows,
                **instead,
            }
        )
        write_summary(self.run.path, summary)
        # Rewriting a large summary after every cell would make a run quadratic.
        self._next_write = time.monotonic() + 20 * (time.monotonic() - began) * (len(rows) > 50)
        return summary
