"""Judge a stored run again, with today's rules."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from orchestrator.errors import InputError
from orchestrator.store.files import read_json
from orchestrator.store.run import FORMAT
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
    order = {cell["id"]: number for number, cell in enumerate(summary.get("cells", []))}
    rows = []
    for cell in sorted(path.glob("cells/*"), key=lambda cell: order.get(cell.name, len(order))):
        if attempts := sorted(cell.glob("[0-9]*"), key=lambda attempt: int(attempt.name)):
            rows.append(_row(cell.name, attempts, rules))
    return rows


def _row(cell: str, attempts: list[Path], rules: Rules | None) -> dict[str, Any]:
    number, verdict = combine([judge(attempt, rules) for attempt in attempts], len(attempts))
    where = verdict.where and str(attempts[number] / verdict.where)
    return {"id": cell, **asdict(verdict), "where": where}
