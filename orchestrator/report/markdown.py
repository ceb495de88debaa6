"""The Markdown summary. All text from a run is in code spans, where it cannot be markup, a link or a mention."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from orchestrator.report.words import COLUMNS, change_words, ending, figure, filled, outcome, plain, tally, urgency
from orchestrator.store.records import Findings, Row, Summary

STEP_SUMMARY_BYTES = 1024 * 1024
_CUT = "\n\nCut to fit. The rest is in the run folder's `summary.md`.\n"
_MOST_CAUSES = 50
_MOST_DIFFERENCES = 40


def code(value: Any, most: int = 300) -> str:
    text = " ".join(plain(value, most).split())
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`" if text else ""


def table_row(*fields: str) -> str:
    # Renderers disagree on a backslash before an escaped bar, so the two are kept apart.
    return "| " + " | ".join(field.replace("\\|", "\\ |").replace("|", "\\|") for field in fields) + " |"


def markdown(summary: Summary) -> str:
    rows = sorted(summary.cells, key=urgency)
    lines = [f"## {code(summary.playbook)}: {ending(summary)}", "", tally(rows), ""]
    lines += [f"- Test bed: {code(problem)}" for problem in summary.problems]
    if found := summary.findings:
        lines += [findings(found)]
    lines += _causes(rows)
    if comparison := summary.comparison:
        lines += _comparison(comparison)
    lines += [
        "",
        "### Cells",
        "",
        table_row("cell", "outcome", *COLUMNS),
        table_row("---", "---", *["---:"] * len(COLUMNS)),
    ]
    for row in rows:
        figures = ("" if (value := figure(row, key)) is None else f"{value:.2f}" for key in COLUMNS.values())
        lines.append(table_row(code(row.id), f"**{outcome(row)}**" if row.unmet else outcome(row), *figures))
    return re.sub("\n{3,}", "\n\n", "\n".join(lines)) + "\n"


def findings(found: Findings, most: int = STEP_SUMMARY_BYTES) -> str:
    """Return what a search found."""
    lines = [f"- {filled(line, code)}" for line in found.lines]
    for table in found.tables:
        lines += ["", table_row(*table.header), table_row(*["---"] * len(table.header))]
        lines += [table_row(*(filled(field, code) for field in row)) for row in table.rows]
    text = "\n".join(lines) + "\n"
    return text if len(text) <= most else text[:most].rpartition("\n")[0] + "\n\nCut to fit.\n"


def _causes(rows: list[Row]) -> Iterator[str]:
    groups: dict[tuple[str, str], list[Row]] = {}
    for row in rows:
        if row.unmet or row.outcome not in ("pass", "skipped"):
            key = row.signature or "; ".join(row.unmet) or row.reason
            groups.setdefault((outcome(row), key), []).append(row)
    if groups:
        yield from ("", "### Causes", "")
    for (name, _), (first, *others) in list(groups.items())[:_MOST_CAUSES]:
        yield f"- **{name}** in {code(first.id)}" + (f" and {len(others)} more" if others else "")
        texts = dict.fromkeys(filter(None, [first.root_cause or first.reason, *first.unmet]))
        yield from (f"  - {code(text, 600)}" for text in texts)
        if first.where:
            yield f"  - at {code(f'{first.folder}/{first.where}')}"
    if len(groups) > _MOST_CAUSES:
        yield f"- and {len(groups) - _MOST_CAUSES} more causes"


def _comparison(comparison: dict[str, Any]) -> Iterator[str]:
    yield from ("", f"### Against {code(comparison['a'])}", "", comparison["conclusion"], "")
    yield from (f"- {code(text)}" for text in (*comparison["problems"], *comparison["notes"]))
    if cells := [cell for cell in comparison["cells"] if cell["state"] != "same"]:
        yield from ("", table_row("cell", "finding", "change"), table_row("---", "---", "---"))
    for cell in cells:
        texts = filter(None, [cell["detail"], *map(change_words, cell["changes"])])
        yield table_row(code(cell["id"]), cell["state"].replace("_", " "), ", ".join(map(code, texts)))
    if differences := comparison["environment"]:
        yield from ("", table_row("environment", "baseline", "this run"), table_row("---", "---", "---"))
    for one in differences[:_MOST_DIFFERENCES]:
        yield table_row(code(one["key"]), code(", ".join(one["a"])), code(", ".join(one["b"])))
    if len(differences) > _MOST_DIFFERENCES:
        yield f"\nand {len(differences) - _MOST_DIFFERENCES} more differences"


def append_step_summary(path: Path, summary: Summary) -> None:
    """GitHub drops a step's whole summary if it is over the limit, so what the file already holds counts too."""
    data = b"\n" + markdown(summary).encode()
    with path.open("ab") as file:
        room = STEP_SUMMARY_BYTES - file.tell()
        if len(data) > room:
            data = data[: room - len(_CUT)].rpartition(b"\n")[0] + _CUT.encode() if room > len(_CUT) else b""
        file.write(data)
