"""`diagnose`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from orchestrator.cli import stored
from orchestrator.cli.app import Json, app
from orchestrator.cli.output import show, show_json
from orchestrator.errors import InputError

_RUN_FILES = ("summary.json", "lock.json", "evidence.json")
_LISTED = 16


@app.command()
def diagnose(
    paths: Annotated[
        list[Path], typer.Argument(metavar="RUN_OR_LOG...", help="Runs, or one incident's logs. - is standard input.")
    ],
    rule_files: Annotated[
        list[Path] | None, typer.Option("--rules", metavar="FILE", help="Try these rules first. Can be repeated.")
    ] = None,
    json: Json = False,
) -> None:
    """Name the first cause of a failure, from a run or anybody's logs."""
    from orchestrator.verdict import logs
    from orchestrator.verdict.logs.find import find_logs

    rules = logs.load_rules(rule_files or ())
    runs = [path for path in paths if any((path / name).is_file() for name in _RUN_FILES)]
    if not runs:
        found = logs.diagnose(find_logs(paths), rules).to_json()
        show_json({"format": 1, **found}) if json else _show_diagnosis(found)
        return
    if len(runs) < len(paths):
        raise InputError(f"{runs[0]}: is a run, and other arguments are logs. Diagnose them in separate commands.")
    from orchestrator.verdict.stored import rejudge

    with stored.reading(*runs):
        cells = [cell for run in runs for cell in rejudge(run, rules)]
    failed = [cell for cell in cells if cell["outcome"] not in ("pass", "skipped")]
    if json:
        first = failed[0] if failed else {"category": "none", "root_cause": ""}
        top = {key: first.get(key) for key in ("category", "root_cause", "signature")}
        show_json({"format": 1, **top, "cells": cells})
    else:
        _show_cells(cells, failed)


def _show_diagnosis(found: dict[str, Any]) -> None:
    if found["category"] == "none":
        show("No failure found.")
    else:
        heading = "Only consequences" if found["only_consequences"] else found["category"]
        times = f", {found['count']:,} times" if found["count"] > 1 else ""
        show(f"{heading} at {found['file']}:{found['line']}{times}")
        _show_cause(found)
    _show_advisories(found)


def _show_cells(cells: list[dict[str, Any]], failed: list[dict[str, Any]]) -> None:
    for cell in cells:
        if cell in failed or cell.get("advisories"):
            show(f"{cell['id']}: {cell['outcome']}" + (f": {cell['reason']}" if cell.get("reason") else ""))
            if cell.get("root_cause"):
                where = cell.get("where")
                place = f"{where.get('file')}:{where.get('line')}" if isinstance(where, dict) else where
                show(f"{cell['category']} at {place}" if where else cell["category"])
            _show_cause(cell)
            _show_advisories(cell)
            show("")
    show(f"{len(failed)} of {len(cells)} cells failed.")


def _show_cause(found: dict[str, Any]) -> None:
    for line in (found.get("root_cause") or "").splitlines():
        show(f"    {line}")
    for key in ("ranks", "nodes"):
        if names := found.get(key):
            more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
            show(f"{key.capitalize()}: {', '.join(names[:_LISTED])}{more}")
    if found.get("signature"):
        show(f"Signature: {found['signature']}")
    for advice in found.get("advice") or ():
        show(f"Next: {advice}")
    for other in found.get("others") or ():
        show(f"Also: {other['file']}:{other['line']}: {other['text'][:160]}")


def _show_advisories(found: dict[str, Any]) -> None:
    for advisory in found.get("advisories") or ():
        show(f"Advisory: {advisory['file']}:{advisory['line']}: {advisory['text']}")
