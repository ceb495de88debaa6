"""Which failure of a run a report is about."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.errors import InputError
from orchestrator.report.words import Row, urgency
from orchestrator.spec.model import suggest
from orchestrator.spec.stored import check_lines
from orchestrator.store.case import FOLDER, SENT, Case
from orchestrator.store.files import read_json
from orchestrator.store.run import FORMAT

_NOT_FAILURES = ("pass", "skipped", "inconclusive")


@dataclass(frozen=True)
class Subject:
    run: Path
    summary: dict[str, Any]
    row: Row
    case: Case

    @property
    def attempt(self) -> Path:
        return self.run / str(self.row["folder"])


def choose_subject(run: Path, cell: str | None) -> Subject:
    """The cell named, else the one that an investigation ended on, else the first failure, surprises first."""
    summary = read_json(run / "summary.json")
    if not isinstance(summary, dict) or "cells" not in summary:
        raise InputError(f"{run}: is not a run folder, since it has no summary.json. Name the --out of a run.")
    if summary.get("format") != FORMAT:
        raise InputError(f"{run}: has format {summary.get('format')}, which is newer than this release. Upgrade it.")
    rows = summary["cells"]
    if cell := cell or (summary.get("findings") or {}).get("subject"):
        named = [row for row in rows if row["id"] == cell] or [row for row in rows if cell in row["id"]]
        if not named:
            raise InputError(f"--cell: {run} has no cell `{cell}`. {suggest(cell, (row['id'] for row in rows))}")
        rows = named
    if not (failed := [row for row in rows if row["outcome"] not in _NOT_FAILURES]):
        outcomes = " or ".join(sorted({row["outcome"] for row in rows}))
        raise InputError(
            f"{run}: there is no failure of the engine to report, only {outcomes}. "
            "`summary.md` and `report/index.html` describe such a run."
        )
    row = min(failed, key=urgency)
    check_lines(run / row["folder"] / FOLDER / SENT)
    return Subject(run, summary, row, Case.read(run / row["folder"]))
