"""A history as one page and one JSON file. The page's script draws it, always as text nodes."""

import base64
import hashlib
import json
import os
from html import escape
from pathlib import Path
from string import Template
from urllib.parse import quote

from orchestrator.errors import InputError
from orchestrator.report.words import plain
from orchestrator.store.files import write_text
from orchestrator.verdict.history import History
from orchestrator.verdict.history.folders import HISTORY_FILE

_OWN = Path(__file__).parent
_SHARED = _OWN.with_name("templates")
_PAGE = "index.html"


def check_out(out: Path) -> None:
    """An earlier history is replaced. Nothing else is."""
    if os.path.lexists(out) and not os.path.isdir(out):
        raise InputError(f"{out}: is not a folder. Choose another --out.")
    if os.path.lexists(out / _PAGE) and not os.path.exists(out / HISTORY_FILE):
        raise InputError(f"{out / _PAGE}: is not a history's page, and would be overwritten. Choose another --out.")


def write_history(out: Path, history: History) -> Path:
    try:
        write_text(out / HISTORY_FILE, json.dumps(history.to_json()) + "\n")
        write_text(out / _PAGE, _page(out, history))
    except OSError as error:
        raise InputError(f"{out}: cannot be written: {error.strerror}. Choose another --out.") from None
    return out / _PAGE


def _page(out: Path, history: History) -> str:
    reports = [Path(run.folder, "report", _PAGE).resolve() for run in history.runs]
    links = [quote(os.fsencode(os.path.relpath(one, out.resolve()))) if one.exists() else None for one in reports]
    script = _read(_SHARED / "dom.js", _OWN / "trend.js", _OWN / "history.js")
    data = json.dumps(history.to_json() | {"links": links}, separators=(",", ":"))
    return Template(_read(_OWN / "history.html")).substitute(
        title=escape(plain(history.playbook)),
        ending=history.ending,
        tone={0: "pass", 1: "unmet", 3: "inconclusive"}[history.exit_status],
        tally=escape(f"{history.span} · {history.tally}"),
        style=_read(_SHARED / "page.css", _OWN / "history.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=data.replace("<", "\\u003c"),  # Only a `<` can end a script element.
    )


def _read(*paths: Path) -> str:
    return "\n".join(path.read_text(encoding="utf-8") for path in paths)
