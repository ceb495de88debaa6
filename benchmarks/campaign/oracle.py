"""What must hold after any fault. It knows what the engine was told to do, and uses none of the product's code."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from benchmarks.campaign.controller import Ended
from benchmarks.campaign.draw import CELLS
from benchmarks.campaign.inputs import DEFECTS, PLANTED, PROMPTS

Violation = tuple[str, str]
"""A rule, and the fact that breaks it."""
Finished = dict[str, tuple[str, str, str]]
"""By cell: its attempt's folder, its outcome, and a digest of its evidence."""

_NO_VERDICT = ("inconclusive", "skipped")


def check_command(ended: Ended, statuses: tuple[int, ...]) -> Iterator[Violation]:
    if "Traceback (most recent call last)" in ended.output:
        yield "traceback", f"{ended.name}: {ended.output.strip().splitlines()[-1]}"
    if ended.status not in statuses:
        yield "wrong exit", f"{ended.name}: {'hung' if ended.status is None else ended.status}, not one of {statuses}"


def check_claims(run: Path, ended: Ended) -> Iterator[Violation]:
    """Whatever the summary says must be true, whether or not the run came to its end."""
    summary = _summary(run)
    for cell in summary["cells"]:
        outcome, planted = cell["outcome"], DEFECTS.get(cell["axes"].get(PLANTED))
        if outcome == "pass" and (planted or not _all_answered(run / cell["folder"], cell["axes"][PROMPTS])):
            yield "false pass", f"{ended.name}: {cell['folder']}"
        as_planted = planted and outcome == planted.outcome and planted.cause in cell["root_cause"]
        if outcome not in ("pass", *_NO_VERDICT) and not as_planted:
            yield "engine blamed", f"{ended.name}: {cell['folder']}: {outcome}: {cell['root_cause'][:200]}"
    outcomes = sorted(cell["outcome"] for cell in summary["cells"])
    verdicts = [outcome for outcome in outcomes if outcome not in _NO_VERDICT]
    if 0 in (ended.status, summary["exit_status"]) and (outcomes.count("pass"), len(verdicts)) != (CELLS - 1, CELLS):
        yield "false pass", f"{ended.name}: exit status 0 with {outcomes}"


def finished(run: Path) -> Finished:
    """The results that the journal has announced."""
    return {
        event["cell"]: (folder, event["outcome"], _digest(run / folder))
        for event in _records(run / "events.jsonl")
        if event["event"] == "cell_finished" and event["outcome"] not in _NO_VERDICT
        for folder in [f"cells/{event['cell']}/{event['attempt']}"]
    }


def check_kept(run: Path, earlier: Finished) -> Iterator[Violation]:
    rows = {cell["id"]: cell for cell in _summary(run)["cells"]}
    for cell, (folder, outcome, digest) in earlier.items():
        row = rows.get(cell, {})
        latest = max((run / "cells" / cell).glob("*"), key=lambda path: int(path.name), default=None)
        if (row.get("folder"), row.get("outcome"), _digest(run / folder)) != (folder, outcome, digest):
            yield "result lost", f"{folder} was {outcome}, and is now {row.get('outcome')} in {row.get('folder')}"
        elif latest != run / folder:
            yield "result lost", f"{folder} was run again"


def check_reasons(run: Path, ended: Ended, pattern: str) -> Iterator[Violation]:
    """Every cell that a scheduler has cut short or kept from running must say what the scheduler did."""
    for cell in _summary(run)["cells"]:
        if cell["outcome"] in _NO_VERDICT and not re.search(pattern, cell["reason"]):
            yield "wrong reason", f"{ended.name}: {cell['id']}: {cell['reason'][:300]}"


def check_evidence(run: Path) -> Iterator[Violation]:
    """A cell that was cut short keeps the log of a server that had come up."""
    ready = {event["cell"] for event in _records(run / "events.jsonl") if event["event"] == "server_ready"}
    for cell in _summary(run)["cells"]:
        if cell["outcome"] == "inconclusive" and cell["id"] in ready:
            logs = (run / cell["folder"]).glob("nodes/*/serve.log")
            if not any("startup complete" in log.read_text(errors="replace") for log in logs):
                yield "evidence lost", f"{cell['folder']} lacks the head's log"


def _summary(run: Path) -> dict[str, Any]:
    path = run / "summary.json"
    return dict(json.loads(path.read_text())) if path.exists() else {"cells": [], "exit_status": None}


def _all_answered(attempt: Path, count: int) -> bool:
    requests = [(one["index"], one["ok"]) for one in _records(attempt / "requests.jsonl")]
    return requests == [(index, True) for index in range(1, count + 1)]


def _records(path: Path) -> Iterator[dict[str, Any]]:
    for line in path.read_text().splitlines() if path.exists() else ():
        with suppress(ValueError):  # A kill or a full disk may cut a line.
            yield json.loads(line)


def _digest(attempt: Path) -> str:
    paths = [attempt / "evidence.json", attempt / "requests.jsonl", *sorted(attempt.glob("nodes/*/serve.log"))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths if path.exists())).hexdigest()
