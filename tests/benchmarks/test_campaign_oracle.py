"""The oracle notices each kind of lie in a forged run folder."""

import json

import pytest

from benchmarks.campaign import oracle
from benchmarks.campaign.controller import Ended
from benchmarks.campaign.inputs import DEFECTS, PLANTED, PROMPTS


def forge(run, name=None, answers=(True, True), **changes):
    """A sound run, but for `changes` to one cell."""
    cells, events = [], []
    for cell in ("a", "b", "planted"):
        row = {"id": cell, "axes": {PROMPTS: 2}, "outcome": "pass", "root_cause": None, "folder": f"cells/{cell}/1"}
        if cell == "planted":
            row |= {"axes": {PROMPTS: 2, PLANTED: "crash"}, "outcome": "crash", "root_cause": DEFECTS["crash"].cause}
        cells.append(row | (changes if cell == name else {}))
        events.append({"event": "cell_finished", "cell": cell, "attempt": 1, "outcome": row["outcome"]})
        (run / row["folder"]).mkdir(parents=True, exist_ok=True)
        requests = [{"index": n, "ok": ok} for n, ok in enumerate(answers if cell == name else (True, True), 1)]
        (run / row["folder"] / "requests.jsonl").write_text("\n".join(map(json.dumps, requests)))
    (run / "events.jsonl").write_text("\n".join(map(json.dumps, events)))
    (run / "summary.json").write_text(json.dumps({"cells": cells, "exit_status": None}))


def rules(violations):
    return [rule for rule, _ in violations]


@pytest.mark.parametrize(
    ("name", "changes", "status", "broken"),
    [
        (None, {}, 0, []),
        ("a", {"outcome": "inconclusive"}, 3, []),
        ("a", {"outcome": "inconclusive"}, 0, ["false pass"]),
        ("a", {"answers": [True]}, 3, ["false pass"]),
        ("a", {"answers": [True, False]}, 3, ["false pass"]),
        ("planted", {"outcome": "pass"}, 3, ["false pass"]),
        ("a", {"outcome": "hang", "root_cause": "stuck"}, 3, ["engine blamed"]),
        ("planted", {"root_cause": "something else"}, 3, ["engine blamed"]),
    ],
)
def test_claims(tmp_path, name, changes, status, broken):
    forge(tmp_path, name, **changes)
    assert rules(oracle.check_claims(tmp_path, Ended("run", status, ""))) == broken


def test_a_result_that_is_dropped_changed_or_run_again_is_lost(tmp_path):
    forge(tmp_path)
    earlier = oracle.finished(tmp_path)
    assert rules(oracle.check_kept(tmp_path, earlier)) == []
    forge(tmp_path, "a", outcome="skipped")
    (tmp_path / "cells/b/2").mkdir()
    (tmp_path / "cells/planted/1/requests.jsonl").unlink()
    assert rules(oracle.check_kept(tmp_path, earlier)) == ["result lost"] * 3


def test_a_traceback_and_a_command_that_hangs():
    ended = Ended("run", None, "Traceback (most recent call last):\nKeyError: 1")
    assert rules(oracle.check_command(ended, (0,))) == ["traceback", "wrong exit"]
