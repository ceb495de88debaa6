import json

import pytest
import yaml
from typer.testing import CliRunner

from orchestrator.cli import app
from orchestrator.errors import InputError


def run(*args, text="vllm serve o/m -tp 2"):
    return CliRunner().invoke(app, list(map(str, args)), input=text, catch_exceptions=False).stdout


def test_both_files_go_to_stdout():
    playbook, topology = yaml.safe_load_all(run("import", "-"))
    assert (playbook["model"], topology["parallelism"]) == ("o/m", {"tp": 2})


def test_written_files_plan_and_are_never_overwritten(tmp_path):
    out = tmp_path / "bug.yaml"
    assert json.loads(run("import", "-", "-o", out, "--json"))["playbook"] == out.read_text()
    assert "--tensor-parallel-size 2" in run("plan", out)
    out.unlink()
    with pytest.raises(InputError, match=r"bug-topology\.yaml exists"):
        run("import", "-", "-o", out)
    assert not out.exists()


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", "no command"),
        ("When I run `vllm serve` it hangs.", "no command"),
        ('```\n{"model": "o/m", "prompt": "hi"}\n```', "no command"),
        ("x" * (2 << 20), "limit of 1 MiB"),
    ],
    ids=["empty", "prose", "request", "large"],
)
def test_bad_input(text, problem):
    with pytest.raises(InputError, match=problem):
        run("import", "-", text=text)
