"""Judge a stored run again, with today's rules."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from orchestrator.errors import InputError
from orchestrator.store.files import read_json
from orchestrator.store.run import FORMAT, attempts_in
from orchestrator.verdict.judge import judge
from orchestrator.verdict.logs import Rules
from orchestrator.verdict.repeats import combine


def rejudge(path: Path, rules: Rules | None = None) -> list[dict[str, Any]]:
    """A row for each cell of a run folder that was tried, or for one attempt's folder."""
    if (path / "evidence.json").exists():
        return [_row(path.absolute().parent.name, [path], rules)]
    summary = read_json(path / "summary.json") or {}
    if summary.get("format", FORMAT) != FORMAT:
        raise InputError(
            f"{path}: has format {summary['format']}, which is newer than this release. Upgrade orchestrator."
        )
    # The summary knows which attempts count. One that was being written when the controller died is added.
    counted = {row["id"]: [path / folder for folder in row["folders"]] for row in summary.get("cells", [])}
    cells = counted or {cell.name: [] for cell in sorted(path.glob("cells/*"))}
    tried = {
        cell: folders or attempts_in(path / "cells" / cell)[-1:] * (not summary.get("finished"))
        for cell, folders in cells.items()
    }
    return [_row(cell, attempts, rules) for cell, attempts in tried.items() if attempts]


def _row(cell: str, attempts: list[Path], rules: Rules | None) -> dict[str, Any]:
    number, verdict = combine([judge(attempt, rules) for attempt in attempts], len(attempts))
    where = verdict.where and str(attempts[number] / verdict.where)
    return {"id": cell, **asdict(verdict), "where": where}
