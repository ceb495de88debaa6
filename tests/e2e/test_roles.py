"""Servers with roles, on the fake engine installed as vLLM with its router."""

import json

import pytest

from tests.investigate import engine
from tests.support.fake_engine import contract
from tests.support.user import FAKE_ENGINE, fake_command

pytestmark = pytest.mark.slow

SPLIT = {"prefill": {}, "decode": {}}


def playbook(user, roles=SPLIT, **changes):
    engine.install(user.folder)
    book = engine.playbook(user, roles=roles, **changes)
    user.topology()  # Two nodes.
    return book


def test_a_split_passes_only_if_its_counters_show_that_kv_moved(user):
    include = [
        {"roles.prefill.replicas": 2},
        {"roles.router.serve.fake-wrong-router": True},
        {"roles.decode.serve.fake-pull-fails": True},
        {"roles.prefill.serve.fake-lease": 0},
    ]
    cells = user.matrix(playbook(user, matrix={"include": include}), status=3)

    assert [(cell["outcome"], cell["category"], cell["metrics"]["kv_transferred_tokens"]) for cell in cells] == [
        ("pass", "none", 4 * 40),
        ("inconclusive", "kv_transfer", 0),
        ("request_errors", "kv_transfer", 0),
        ("wrong_output", "kv_transfer", 4 * 40),
    ]
    assert "no KV moved" in cells[1]["reason"] and "after its lease" in cells[3]["reason"]
    logs = (user.folder / "run" / cells[0]["folder"]).glob("nodes/*/*.log")
    assert sorted(f"{log.parent.name}/{log.stem}" for log in logs) == [
        "a/decode-0",
        "a/prefill-0",
        "a/router",
        "b/prefill-1",
    ]
    assert [cell["outcome"] for cell in user.json("diagnose", "run")["cells"]] == [one["outcome"] for one in cells]
    user.assert_nothing_left()


def test_a_failure_names_its_role_and_replica(user):
    include = [
        {"faults": {"action": "freeze", "after": 2, "role": "prefill"}, "timeouts.stall": "5s"},
        {"roles.decode.replicas": 2, "faults": {"action": "kill", "after": 2, "role": "decode-1"}},
        {"roles.decode.serve.fake-crash-after": 1},
        {"roles.prefill.serve.fake-exit-at-start": 1},
        {"faults": {"action": "kill", "after": 2, "role": "router"}},
    ]
    cells = user.matrix(playbook(user, matrix={"include": include}), status=1)

    by_outcome = sorted((cell["outcome"], cell["role"], cell["replica"]) for cell in cells)
    assert by_outcome == [
        ("crash", "decode", "decode-0"),
        ("crash", "decode", "decode-1"),
        ("crash", "router", "router"),
        ("hang", "prefill", "prefill-0"),
        ("start_failure", "prefill", "prefill-0"),
    ]
    assert all(cell["replica"] in cell["reason"] for cell in cells)
    assert cells[2]["where"].startswith("nodes/b/decode-0.log:") and "fake crash" in cells[2]["root_cause"]
    assert "prefill-0" in user.read(cells[0], "stacks.txt")
    user.assert_nothing_left()


def test_up_shows_each_replica_and_a_run_uses_them(user):
    book = playbook(user, roles={"prefill": {"env": {"SIDE": "first"}}, "decode": {}})
    roles = user.json("up", "pair.yaml", "--serve", book)["server"]["roles"]

    assert [(one["name"], one["nodes"]) for one in roles] == [
        ("prefill-0", ["a"]),
        ("decode-0", ["b"]),
        ("router", ["a"]),
    ]
    assert user.json("status", "pair.yaml")["server"]["roles"] == roles
    sides = [json.loads(contract.fetch(one["url"], "/fake/state")[1])["env"].get("SIDE") for one in roles[:2]]
    assert sides == ["first", None]
    contract.check_split(roles[0]["url"], roles[1]["url"], "fake/model")
    assert {
        line.partition("]")[0] for line in user.run("logs", "pair.yaml", "--role", "decode").stdout.splitlines()
    } == {"[b decode-0"}
    assert "Did you mean `decode`" in user.run("logs", "pair.yaml", "--role", "decod", status=2).stderr

    (cell,) = user.matrix(book)
    assert cell["metrics"]["kv_transferred_tokens"] == 4 * 40 and "server_started" not in user.events()
    user.run("down", "pair.yaml")
    user.assert_nothing_left()


def test_replicas_of_a_custom_engine_share_the_load_behind_its_own_router(user):
    router = f"python3 {FAKE_ENGINE} --fake-router --port {{{{ port }}}} --worker-urls {{{{ urls.serve }}}}"
    roles = {"serve": {"replicas": 2, "parallelism": {"tp": 2}}, "router": {"command": router}}
    (cell,) = user.matrix(user.playbook(command=fake_command(), roles=roles))

    assert cell["outcome"] == "pass" and "kv_transferred_tokens" not in cell["metrics"]
    for replica in ("serve-0", "serve-1"):
        assert 'request_success_total{engine="0",model_name="fake-model"} 2.0' in user.read(
            cell, f"metrics/{replica}.after.txt"
        )
    user.assert_nothing_left()


def test_a_router_that_tries_again_does_not_hide_a_broken_replica(user):
    router = (
        f"python3 {FAKE_ENGINE} --fake-router --port {{{{ port }}}} --worker-urls {{{{ urls.a }}}} {{{{ urls.b }}}}"
    )
    roles = {"a": {}, "b": {"serve": {"fake-error-after": 0}}, "router": {"command": router}}
    (cell,) = user.matrix(user.playbook(roles=roles), status=1)

    assert (cell["metrics"]["completed"], cell["metrics"]["failed"]) == (4, 0)
    assert (cell["outcome"], cell["replica"]) == ("request_errors", "b-0")


def test_a_missing_router_is_no_failure_of_the_engine(user):
    book = playbook(user)
    (script,) = user.folder.glob("venv/lib/*/site-packages/vllm_router/launch_router.py")
    script.unlink()

    (cell,) = user.matrix(book, status=3)
    assert (
        cell["outcome"] == "inconclusive" and "command of router" in cell["reason"] and "vllm-router" in cell["reason"]
    )
    user.assert_nothing_left()
