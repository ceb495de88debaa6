"""A few of the campaign's injections."""

import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.campaign import journal

SAMPLE = {
    27: ("host-disk", "bench"),
    53: ("restart-docker", "bench"),
    57: ("delete-home", "bench"),
    58: ("sigkill", "capture"),
    66: ("kill-supervisor", "bench"),
    73: ("take-port", "server"),
}


@pytest.mark.lab
def test_a_sample_breaks_no_rule(lab, tmp_path):
    only = ",".join(map(str, SAMPLE))
    argv = [sys.executable, "-m", "benchmarks.campaign", "--seed", "1", "--only", only, "--out", tmp_path]
    done = subprocess.run(argv, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    results = journal.read(tmp_path / "results.jsonl", 1)
    assert {number: (one.injection.fault, one.landed) for number, one in results.items()} == SAMPLE
