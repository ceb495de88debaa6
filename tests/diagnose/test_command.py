import json
import shutil

import pytest
from typer.testing import CliRunner

from orchestrator.cli import app
from orchestrator.errors import InputError
from tests.diagnose.support import CASES, DEAD


def run(*args, stdin=None):
    return CliRunner().invoke(app, ["diagnose", *map(str, args)], input=stdin, catch_exceptions=False).stdout


def test_a_folder_is_one_incident(tmp_path):
    (tmp_path / "head.log").write_text(DEAD)
    (tmp_path / "notes.md").write_text("ImportError: not a log")
    shutil.copy(CASES / "zmq-port-collision.log", tmp_path / "worker.out")
    found = json.loads(run(tmp_path, "--json"))
    assert (found["category"], found["file"], found["line"]) == ("port_in_use", str(tmp_path / "worker.out"), 9)


def test_standard_input_stays_text_in_a_terminal():
    shown = run("-", stdin="KeyError: [bold]x\x1b]0;title\x07\n")
    assert shown.startswith("exception at stdin:1\n    KeyError: [bold]x")
    assert "\x1b" not in shown


def test_a_run_shows_its_failed_cells(tmp_path, monkeypatch):
    (tmp_path / "lock.json").write_text("{}")
    cause = {"category": "gpu_oom", "root_cause": "no room", "signature": "s"}
    cells = [{"id": "a", "outcome": "pass"}, {"id": "b", "outcome": "crash", "where": "serve.log:3", **cause}]
    monkeypatch.setattr("orchestrator.verdict.stored.rejudge", lambda path, rules: cells)
    assert json.loads(run(tmp_path, "--json")) == {"format": 1, **cause, "cells": cells}
    assert run(tmp_path).startswith("b: crash\ngpu_oom at serve.log:3\n    no room\n")


def test_bad_input(tmp_path):
    with pytest.raises(InputError) as raised:
        run(tmp_path, tmp_path / "absent.log")
    assert ["holds no logs" in raised.value.problems[0], "no such file" in raised.value.problems[1]] == [True, True]
