"""People and projects share an account, and its folder may be deleted under a running node."""

import json
import os
import shutil
import signal
import stat
import subprocess
from dataclasses import replace

import pytest

from orchestrator.cluster.origin import Origin, origin_of
from orchestrator.spec.topology import load_topology
from tests.support.user import ENDLESS, User, eventually, fake_command

slow = pytest.mark.slow
ONE_NODE = {"nodes": {"a": {}}}
MINE = Origin("ada", "laptop", "/home", "/work/pair.yaml", "text", "bench/ci/pair.yaml")


def on_the_account_of(user, folder, **env):
    return User(folder, ORCHESTRATOR_HOME=user.env["ORCHESTRATOR_HOME"], **env)


def serve(user, **changes):
    return user.json("up", "pair.yaml", "--serve", user.playbook(topology=user.topology(**ONE_NODE), **changes))


def kill(user, *endings):
    for pid, command in user.processes().items():
        if command.strip().endswith(endings):
            os.kill(pid, signal.SIGKILL)


@pytest.mark.parametrize(
    ("changes", "ours"),
    [
        ({"content": "edited"}, True),
        ({"machine": "desk", "file": "/copy.yaml", "checkout": ""}, True),
        ({"machine": "runner", "file": "/2/pair.yaml", "content": "a later commit"}, True),
        ({"person": "bob"}, False),
        ({"file": "/other/pair.yaml", "content": "other", "checkout": ""}, False),
        ({"machine": "desk", "checkout": "other/ci/pair.yaml"}, False),
        ({"file": __file__}, False),
    ],
)
def test_whose_a_cluster_is(changes, ours):
    assert MINE.owns(replace(MINE, **changes)) is ours


def test_a_record_without_an_origin_belongs_to_its_owners_login():
    assert [MINE.owns(Origin.of({"owner": owner})) for owner in ("ada@desk", "bob@laptop")] == [True, False]


def test_a_ci_project_is_one_person_on_every_runner_and_a_checkout_is_known_by_its_remote(user, monkeypatch):
    for command in (["init", "-q"], ["remote", "add", "origin", "https://me:word@example.com/org/bench.git"]):
        subprocess.run(["git", *command], cwd=user.folder, check=True)
    monkeypatch.setenv("GITHUB_REPOSITORY", "org/bench")
    monkeypatch.setenv("GITHUB_RUN_ID", "7")
    origin = origin_of(load_topology(str(user.folder / user.topology())).topology)
    assert (origin.person, origin.build, origin.checkout) == ("ci:org/bench", "7", "bench/pair.yaml")


@slow
def test_a_colleagues_server_is_named_and_needs_force(user, tmp_path):
    serve(user)
    running, other = user.processes(), on_the_account_of(user, tmp_path / "other", LOGNAME="colleague")
    said = other.run("down", other.topology(**ONE_NODE), status=3).stderr
    assert str(user.folder / "pair.yaml") in said and "--force" in said
    assert user.processes() == running
    assert other.json("down", "pair.yaml", "--force")["removed"] == ["a"]
    user.assert_nothing_left()


@slow
def test_another_project_of_the_same_name_has_clusters_of_its_own(user, tmp_path):
    url, other = serve(user)["server"]["url"], on_the_account_of(user, tmp_path / "other")
    running, report = user.processes(), other.json("status", other.topology(**ONE_NODE))
    assert (report["server"], len(report["others"])) == (None, 1)
    assert "Another cluster of that name" in other.run("exec", "pair.yaml", "--", "true", status=3).stderr
    assert serve(other)["server"]["url"] != url
    for removed in (["a"], []):
        removal = other.json("down", "pair.yaml")
        assert (removal["removed"], len(removal["left"])) == (removed, 1)
    assert user.processes() == running

    user.topology(nodes={"z": {}}, env={"EDITED": "1"})
    with (user.folder / "pair.yaml").open("a") as file:
        file.write("name: renamed\n")
    assert user.json("down", "pair.yaml")["removed"] == ["a"]
    user.assert_nothing_left()


@slow
def test_a_copy_of_the_file_ends_a_run_only_once_its_controller_is_gone(user, tmp_path):
    child = user.start("matrix", "run", user.playbook(topology=user.topology(**ONE_NODE), **ENDLESS), "--out", "run")
    user.await_requests()
    copy = on_the_account_of(user, tmp_path / "copy")
    assert "still connected" in copy.run("down", copy.topology(**ONE_NODE)).stderr
    assert child.poll() is None
    child.kill()
    assert copy.json("down", "pair.yaml")["removed"] == ["a"]
    user.assert_nothing_left()


@slow
@pytest.mark.parametrize("killed", [(), ("daemon",)])
def test_down_ends_a_server_whose_home_was_deleted(user, killed):
    serve(user, command=f"env -u ORCHESTRATOR_JOB {fake_command()}")
    shutil.rmtree(user.folder / "home")
    kill(user, *killed)
    assert "deleted" in user.json("status", "pair.yaml", status=3)["nodes"][0]["problem"]
    assert user.json("down", "pair.yaml")["removed"] == ["a"]
    user.assert_nothing_left()


@slow
def test_a_run_whose_home_is_deleted_leaves_nothing(user):
    child = user.start("matrix", "run", user.playbook(**ENDLESS), "--out", "run", "--json")
    user.await_requests()
    (user.folder / "home").rename(user.folder / "deleted")
    (cell,) = json.loads(user.finish(child, status=3).stdout)["cells"]
    assert "was deleted" in cell["reason"]
    user.assert_nothing_left()


def assert_private_and_masked(folder, secret):
    for path in [folder, *folder.rglob("*")]:
        assert stat.S_IMODE(path.stat().st_mode) == (0o700 if path.is_dir() else 0o600), path
        assert path.is_dir() or secret not in path.read_text(errors="replace"), path


@slow
def test_secrets_stay_masked_after_the_supervisors_death_in_a_shell_without_them(user):
    secret = user.env["MINE"] = "plain-words-here"
    script = '(until [ -e go ]; do sleep 0.05; done; echo "late $MINE") & echo "early $MINE"; exec ' + fake_command()
    serve(user, command=f"sh -c '{script}'", secrets=["MINE"])
    del user.env["MINE"]
    kill(user, "daemon")
    (user.folder / "go").touch()
    (log,) = user.folder.glob("home/clusters/*/*/*/jobs/serve-*.log")
    eventually(lambda: f"late {'*' * len(secret)}" in log.read_text())
    assert not any(secret.encode() in path.read_bytes() for path in log.parents[1].rglob("*") if path.is_file())

    kill(user, "write-logs")  # Ray writes its own logs, and a container's processes all die at once.
    (worker := log.parents[1] / "ray/session_2/logs/worker-1.out").parent.mkdir(parents=True)
    worker.write_text(f"worker {secret}\n")
    shown = user.run("logs", "pair.yaml").stdout
    assert secret not in shown and "early *" in shown and "worker *" in shown
    user.run("down", "pair.yaml")
    assert_private_and_masked(user.folder / "home/logs", secret)
    user.assert_nothing_left()


@slow
def test_a_failed_ups_logs_are_private_and_masked(user):
    user.env["HF_TOKEN"] = "from-the-shell"
    user.run("up", "pair.yaml", "--serve", user.playbook(command="sh -c 'echo $HF_TOKEN; exit 1'"), status=1)
    assert_private_and_masked(user.folder / "home/logs", "from-the-shell")
