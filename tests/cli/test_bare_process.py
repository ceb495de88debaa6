"""Closed streams and a missing home folder change no status, and give no traceback."""

import os
import pwd
import subprocess

import pytest

from orchestrator import paths
from orchestrator.errors import InputError
from tests.support.user import COMMAND


def unread(arguments, folder, env=None):
    """Return the status of a command whose stdout and stderr lead to a pipe with no reader."""
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as pipe:
        return subprocess.run([COMMAND, *arguments], cwd=folder, env=env, stdout=pipe, stderr=pipe).returncode


@pytest.mark.parametrize(("arguments", "status"), [("--help", 0), ("schema playbook", 0), ("plan absent --json", 2)])
def test_a_pipe_without_a_reader(tmp_path, arguments, status):
    assert unread(arguments.split(), tmp_path) == status


@pytest.mark.parametrize(("line", "status"), [("plan quickstart --json >&- 2>&- <&-", 0), ("--version >/dev/full", 3)])
def test_streams_that_cannot_be_written(line, status):
    done = subprocess.run(["sh", "-c", f'"$0" {line}', COMMAND], capture_output=True, text=True)
    assert done.returncode == status and "Traceback" not in done.stderr


@pytest.mark.slow
def test_a_run_that_nobody_reads_keeps_its_status(user):
    for changes, status in (({}, 0), ({"expect": [{"outcome": "crash"}]}, 1)):
        assert unread(["matrix", "run", user.playbook(**changes)], user.folder, user.env) == status
    user.assert_nothing_left()


@pytest.fixture
def homeless(monkeypatch):
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    monkeypatch.setenv("HOME", "")
    monkeypatch.delenv("ORCHESTRATOR_HOME", raising=False)


def test_no_home_is_bad_input(homeless):
    paths.settle_account_home()
    with pytest.raises(InputError, match="Set HOME or ORCHESTRATOR_HOME"):
        paths.home()


def test_our_own_home_stands_in_for_the_account_s(homeless, monkeypatch, tmp_path):
    monkeypatch.setenv("ORCHESTRATOR_HOME", str(tmp_path))
    paths.settle_account_home()
    assert os.environ["HOME"] == str(tmp_path)
