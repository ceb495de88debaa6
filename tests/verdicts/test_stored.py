"""Verdicts and reports from a stored run."""

import json
import shutil
import subprocess
import sys

import pytest

from orchestrator.verdict.judge import judge
from orchestrator.verdict.stored import rejudge
from tests.formats.support import unpack

PASSED, CRASHED = "cells/num-prompts-2-ac8b44", "cells/num-prompts-3-39207a"


@pytest.fixture
def run(tmp_path):
    return unpack("run", tmp_path)


def test_a_pass_has_its_advisories_without_secrets(run):
    assert judge(run / PASSED / "1").advisories == []
    with (run / PASSED / "1/nodes/b/serve.log").open("a") as log:
        log.write("Overriding CUDAGraph_Mode to PIECEWISE for api_key=Zq8wLm4Tx9\n")
    verdict = judge(run / PASSED / "1")
    assert verdict.outcome == "pass" and verdict.advisories[0].endswith("to PIECEWISE for api_key=<secret>")


def test_a_pass_loads_neither_the_log_reader_nor_jinja(run):
    program = f"""
import json, pathlib, sys
from orchestrator.report import write_reports
from orchestrator.verdict.judge import judge
assert judge(pathlib.Path("{PASSED}/1")).outcome == "pass"
write_reports(pathlib.Path(), json.loads(pathlib.Path("summary.json").read_text()))
print(*sys.modules)"""
    loaded = subprocess.check_output([sys.executable, "-c", program], cwd=run, env={}, text=True).split()
    assert not {"jinja2", "orchestrator.verdict.logs.reader", "orchestrator.verdict.logs.rulefile"} & set(loaded)


@pytest.mark.parametrize(("finished", "outcome"), [(False, "crash"), (True, "pass")])
def test_a_repeat_that_a_killed_controller_never_listed_counts(run, finished, outcome):
    shutil.copytree(run / CRASHED / "1", run / PASSED / "2")
    summary = json.loads((run / "summary.json").read_text())
    (run / "summary.json").write_text(json.dumps(summary | {"finished": finished}))
    assert rejudge(run)[0]["outcome"] == outcome
