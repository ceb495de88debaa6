"""The HTML page. It holds the run as JSON, and its script draws only what is on view, always as text nodes."""

import base64
import hashlib
import json
from pathlib import Path
from typing import Any

from orchestrator.report import excerpts
from orchestrator.report.timeline import timeline
from orchestrator.report.words import COLUMNS, Row, ending, figure, filled, outcome, plain, tally, urgency

_TEMPLATES = Path(__file__).with_name("templates")
_SCRIPTS = ("dom.js", "charts.js", "cell.js", "matrix.js")
_LATENCIES = {"E2E p50 ms": "median_e2el_ms", "TPOT p99 ms": "p99_tpot_ms"}
EVIDENCE_BYTES = 4_000_000
"""For timelines, logs and stacks. Cells past it keep their verdict, figures and links."""


def page(run: Path, summary: dict[str, Any]) -> str:
    import jinja2  # Not every user of this package renders a page.

    rows = summary["cells"]
    comparison = summary.get("comparison")
    against = {cell["id"]: cell for cell in comparison["cells"]} if comparison else {}
    cells = {row["id"]: _cell(row) | {"against": against.get(row["id"])} for row in rows}
    room = EVIDENCE_BYTES
    for row in _most_telling_first(rows):
        if row["folder"] and room > 0:
            evidence = cells[row["id"]]["evidence"] = _evidence(run / row["folder"], row)
            room -= len(_json(evidence))
    script = "\n".join((_TEMPLATES / name).read_text(encoding="utf-8") for name in _SCRIPTS)
    template: jinja2.Template = jinja2.Template((_TEMPLATES / "page.html").read_text(encoding="utf-8"), autoescape=True)
    return template.render(
        title=plain(summary["playbook"]),
        ending=ending(summary),
        good=summary["exit_status"] == 0,
        tally=tally(rows),
        problems=[plain(problem) for problem in summary["problems"]],
        comparison=comparison,
        findings=summary.get("findings"),
        filled=filled,
        style=(_TEMPLATES / "page.css").read_text(encoding="utf-8"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=_json({"cells": list(cells.values()), "metrics": list(COLUMNS | _LATENCIES)}),
    )


def _json(value: Any) -> str:
    """Safe inside a script element, which only a `<` can end."""
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")


def _most_telling_first(rows: list[Row]) -> list[Row]:
    """One cell of each kind of failure, then the other failures, then the rest."""
    ordered = sorted(rows, key=urgency)
    firsts = {row["signature"]: row["id"] for row in reversed(ordered) if row["signature"]}
    return sorted(ordered, key=lambda row: firsts.get(row["signature"]) != row["id"])


def _cell(row: Row) -> dict[str, Any]:
    tone = "pass" if row["outcome"] == "pass" else "expected"
    if row["outcome"] in ("skipped", "inconclusive"):
        tone = row["outcome"]
    elif row["unmet"]:
        tone = "unmet"
    figures = {label: figure(row, key) for label, key in (COLUMNS | _LATENCIES).items()}
    notes = (*row["advisories"], *row["metrics"].get("notes", []))
    return {
        "id": plain(row["id"]),
        "axes": [[plain(key), plain(value, 300)] for key, value in row["axes"].items()],
        "outcome": outcome(row),
        "tone": tone,
        "figures": {label: round(value, 3) for label, value in figures.items() if value is not None},
        **{key: plain(row[key] or "", 1000) for key in ("reason", "category", "root_cause", "signature", "where")},
        "unmet": [plain(text, 300) for text in row["unmet"][:10]],
        "advice": [plain(text, 500) for text in (*row["advice"], *notes)[:6]],
        "ranks": plain(", ".join(row["ranks"]), 300),
        "folder": row["folder"],
        "folders": row.get("folders") or [],
    }


def _evidence(folder: Path, row: Row) -> dict[str, Any]:
    failed = row["outcome"] != "pass"
    return {
        "timeline": timeline(folder, failed),
        "stacks": excerpts.stacks(folder),
        "logs": excerpts.logs(folder, row["where"], failed),
    }
