"""summary.json and junit.xml, for a run or for merged shards."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from orchestrator.report.junit import junit
from orchestrator.store.files import write_json, write_text


def exit_status(rows: Sequence[dict[str, Any]], problems: Sequence[str]) -> int:
    if problems or any("inconclusive" in (row["outcome"], *row["attempts"]) for row in rows):
        return 3
    return 1 if any(row["unmet"] for row in rows) else 0


def write_summary(folder: Path, summary: dict[str, Any]) -> None:
    write_json(folder / "summary.json", summary)
    # A CI system that reads only the JUnit file must not take a failed run for green.
    problems = list(summary["problems"])
    if summary["exit_status"] and not problems and not any(row["unmet"] and row["folder"] for row in summary["cells"]):
        problems.append(summary.get("stopped") or f"the run ended with exit status {summary['exit_status']}")
    if summary["exit_status"] in (None, 130):
        problems = [*summary["problems"], "the run did not finish"]
    write_text(folder / "junit.xml", junit(summary | {"problems": problems}))
