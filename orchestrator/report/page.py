"""The HTML page. It holds the run as JSON, and its script draws only what is on view, always as text nodes."""

import base64
import hashlib
import json
from html import escape
from pathlib import Path
from string import Template
from typing import Any

from orchestrator.report import excerpts
from orchestrator.report.placement import placement
from orchestrator.report.timeline import timeline
from orchestrator.report.words import columns, ending, figure, filled, is_alike, outcome, plain, tally, urgency
from orchestrator.store.records import Findings, Row, Summary

_TEMPLATES = Path(__file__).with_name("templates")
_SCRIPTS = ("dom.js", "charts.js", "cell.js", "matrix.js")
_LATENCIES = {"E2E p50 ms": "median_e2el_ms", "TPOT p99 ms": "p99_tpot_ms"}
EVIDENCE_BYTES = 4_000_000
"""For timelines, logs and stacks. Cells past it keep their verdict, figures and links."""


def page(run: Path, summary: Summary) -> str:
    rows = summary.cells
    comparison = summary.comparison
    against = {cell["id"]: cell for cell in comparison["cells"]} if comparison else {}
    cells = {row.id: _cell(row) | {"against": against.get(row.id)} for row in rows}
    room = EVIDENCE_BYTES
    for row in _most_telling_first(rows):
        if row.folder and room > 0:
            evidence = cells[row.id]["evidence"] = _evidence(run / row.folder, row)
            room -= len(_json(evidence))
    script = "\n".join(map(_template, _SCRIPTS))
    return Template(_template("page.html")).substitute(
        title=escape(plain(summary.playbook)),
        ending=escape(ending(summary)),
        tone="pass" if summary.exit_status == 0 else "unmet",
        tally=escape(tally(rows)),
        callouts=_callouts(summary.problems, summary.findings, comparison),
        style=_template("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=_json({"cells": list(cells.values()), "metrics": list(columns(rows) | _LATENCIES)}),
    )


def _template(name: str) -> str:
    return (_TEMPLATES / name).read_text(encoding="utf-8")


def _callouts(problems: list[str], findings: Findings | None, comparison: dict[str, Any] | None) -> str:
    if not (problems or findings or comparison):
        return ""
    import jinja2  # It takes longer to load than the rest of the page takes to write.

    template: jinja2.Template = jinja2.Template(_template("callouts.html.j2"), autoescape=True)
    return template.render(problems=map(plain, problems), findings=findings, comparison=comparison, filled=filled)


def _json(value: Any) -> str:
    """Safe inside a script element, which only a `<` can end."""
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")


def _most_telling_first(rows: list[Row]) -> list[Row]:
    """One cell of each kind of failure, then the other failures, then the rest."""
    ordered = sorted(rows, key=urgency)
    kinds: list[Row] = []
    for row in ordered:
        if row.signature and not any(is_alike(row, known) for known in kinds):
            kinds.append(row)
    firsts = {row.id for row in kinds}
    return sorted(ordered, key=lambda row: row.id not in firsts)


def _cell(row: Row) -> dict[str, object]:
    tone = "pass" if row.outcome == "pass" else "expected"
    if row.outcome in ("skipped", "inconclusive"):
        tone = row.outcome
    elif row.unmet:
        tone = "unmet"
    figures = {label: figure(row, key) for label, key in (columns([row]) | _LATENCIES).items()}
    notes = (*row.advisories, *row.metrics.get("notes", []))
    return {
        "id": plain(row.id),
        "axes": [[plain(key), plain(value, 300)] for key, value in row.axes.items()],
        "outcome": outcome(row),
        "tone": tone,
        "figures": {label: round(value, 3) for label, value in figures.items() if value is not None},
        **{
            key: plain(getattr(row, key) or "", 1000)
            for key in ("reason", "category", "root_cause", "signature", "where", "replica")
        },
        "unmet": [plain(text, 300) for text in row.unmet[:10]],
        "advice": [plain(text, 500) for text in (*row.advice, *notes)[:6]],
        "ranks": plain(", ".join(row.ranks), 300),
        "folder": row.folder,
        "folders": row.folders,
    }


def _evidence(folder: Path, row: Row) -> dict[str, object]:
    failed = row.outcome != "pass"
    return {
        "timeline": timeline(folder, failed),
        "stacks": excerpts.stacks(folder),
        "logs": excerpts.logs(folder, row),
        "roles": [[plain(text) for text in (job.name, job.role, job.place)] for job in placement(folder)],
    }
