import json
import shutil

import pytest
from typer.testing import CliRunner

from orchestrator.cli import app
from orchestrator.errors import InputError
from tests.store.formats.support import unpack
from tests.verdict.logs.support import CASES, DEAD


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


def test_a_run_shows_its_failed_cells(tmp_path):
    folder = unpack("run", tmp_path)
    found = json.loads(run(folder, "--json"))
    failed = next(cell for cell in found["cells"] if cell["outcome"] != "pass")
    assert [found[key] for key in ("category", "signature")] == [failed["category"], failed["signature"]]
    assert run(folder).startswith(f"{failed['id']}: crash: {failed['reason']}\n{failed['category']} at {folder}/cells/")


def test_bad_input(tmp_path):
    with pytest.raises(InputError) as raised:
        run(tmp_path, tmp_path / "absent.log")
    assert ["holds no logs" in raised.value.problems[0], "no such file" in raised.value.problems[1]] == [True, True]
