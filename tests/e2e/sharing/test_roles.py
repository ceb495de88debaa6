"""`report`, `replay` and the bundle's scripts for a split, on the fake engine installed as vLLM with its router."""

import json
import os
import subprocess

import pytest

from orchestrator.investigate.replay import Replay
from tests.e2e.sharing.test_replay import changed
from tests.e2e.sharing.test_report import extracted, unpack
from tests.investigate import engine
from tests.support.user import User, eventually

pytestmark = pytest.mark.slow


def split(user, roles, **changes):
    engine.install(user.folder)
    book = engine.playbook(user, roles=roles, **changes)
    user.topology()  # Two nodes.
    return book


def replay(user, bundle, *args, status=0):
    ours = ["--set", f"image={{python: {user.folder}/venv}}"]
    return user.json("replay", str(bundle), "--yes", *ours, *args, status=status)


@pytest.fixture(scope="module")
def crashed(tmp_path_factory):
    """Decode crashes in the second of two benches."""
    user = User(tmp_path_factory.mktemp("split") / "user")
    roles = {
        "prefill": {"env": {"MY_API_KEY": "plant3d-env", "SIDE": "first"}},
        "decode": {"serve": {"fake-crash-after": 6}},
    }
    user.matrix(split(user, roles, matrix={"bench.seed": [1, 2]}), status=1)
    user.manifest = user.json("report", "run")
    yield user
    user.clean_up()


def test_a_failure_of_a_split_replays_from_its_bundle_and_only_in_its_own_role(crashed):
    user, bundle = crashed, crashed.folder / crashed.manifest["bundle"]
    result = replay(user, bundle)
    assert (result["result"], result["reported"]["replica"], result["replayed"]["replica"]) == (
        "same",
        *["decode-0"] * 2,
    )

    moved = ["--set", "roles.decode.serve.fake-crash-after=null", "--set", "roles.prefill.serve.fake-crash-after=6"]
    other = replay(user, bundle, *moved, status=1)
    assert other["replayed"]["signature"] == other["reported"]["signature"]
    assert (other["result"], other["replayed"]["role"]) == ("different", "prefill")
    user.assert_nothing_left()


def test_the_bundle_has_every_jobs_log_and_no_secret_of_a_role(crashed):
    files = unpack(crashed)
    logs = {"evidence/nodes/a/prefill-0.log", "evidence/nodes/a/router.log", "evidence/nodes/b/decode-0.log"}
    assert logs <= files.keys() and [name for name, text in files.items() if "plant3d" in text] == []


def test_the_consent_shows_a_roles_own_command_and_variables(crashed, tmp_path):
    roles = {"prefill": {"env": {"LD_PRELOAD": "x.so"}}, "decode": {}, "router": {"command": "their-router {{ port }}"}}
    opened = Replay(
        changed(crashed.folder / crashed.manifest["bundle"], tmp_path, playbook={"roles": roles}), None, (), ()
    )
    opened.close()
    assert {"On a: their-router 8000", "Variables of prefill: {LD_PRELOAD: x.so}"} <= set(opened.plan())
    assert opened.plan()[0].startswith("It reports: crash in decode-0: ")


def test_a_fault_that_only_the_counters_show_is_judged_alike_from_the_bundle(user):
    (cell,) = user.matrix(split(user, {"prefill": {"serve": {"fake-lease": 0}}, "decode": {}}), status=1)
    bundle = user.json("report", "run")["bundle"]
    extracted(user)
    (again,) = user.json("diagnose", "repro/evidence")["cells"]
    keys = ("outcome", "category", "signature", "role")
    assert [again[key] for key in keys] == [cell[key] for key in keys] and cell["category"] == "kv_transfer"
    assert replay(user, bundle)["result"] == "same"


def test_the_scripts_start_every_replica_and_then_the_router_and_stop_them_all(user):
    # The scripts look for no free ports, so this test has a port and addresses that no other test has.
    roles = {
        "prefill": {"replicas": 2, "env": {"ODD": "a b'\"$(touch pwned)"}},
        "decode": {"serve": {"fake-crash-after": 2}},
        "router": {"serve": {"port": 18717}},
    }
    user.matrix(split(user, roles), status=1)
    user.run("report", "run")
    bundle = extracted(user)
    env = {"LOGS": "logs", "ADDRESS_1": "127.0.17.1", "ADDRESS_2": "127.0.17.2"}
    env = user.env | env | {"PATH": f"{user.folder}/venv/bin:{os.defpath}"}
    ran = subprocess.run(
        ["timeout", "120", "sh", "scripts/run.sh"], cwd=bundle, env=env, capture_output=True, text=True
    )

    assert ran.returncode == 1 and "the server is up" in ran.stdout, ran.stdout + ran.stderr
    jobs = {path.name for path in bundle.glob("logs/*.node-*.log")}
    assert jobs == {"prefill-0.node-1.log", "prefill-1.node-2.log", "decode-0.node-1.log", "router.node-1.log"}
    original = json.loads((bundle / "bundle.json").read_text())["failure"]["signature"]
    assert user.json("diagnose", "repro/logs/decode-0.node-1.log")["signature"] == original
    assert not list(user.folder.rglob("pwned"))
    eventually(lambda: user.processes() == {})
