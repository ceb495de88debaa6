"""Faults of the test bed that look like the engine's, or hide from `down`, on nodes of this machine."""

import json
import os
import signal
import socket
import time

import pytest


def pids(user, *words):
    return [pid for pid, command in user.processes().items() if all(word in command for word in words)]


def send(number, targets):
    assert targets
    for pid in targets:
        os.kill(pid, number)


@pytest.mark.slow
def test_a_rank_that_dies_while_its_peers_node_is_being_stopped_is_not_blamed(user):
    serve = {"fake-itl": 0.05, "fake-ignore-sigterm": True}
    playbook = user.playbook(serve=serve, bench={"num-prompts": 200}, timeouts={"stop": "0.2s"})
    child = user.start("matrix", "run", playbook, "--out", "run", "--json")
    user.await_requests()
    send(signal.SIGTERM, pids(user, ".b/node daemon"))
    send(signal.SIGKILL, pids(user, "--fake-rank 0"))

    (cell,) = json.loads(user.finish(child, status=3).stdout)["cells"]
    assert (cell["outcome"], "b: the node is shutting down" in cell["reason"]) == ("inconclusive", True)
    user.assert_nothing_left()


@pytest.mark.slow
@pytest.mark.timed
def test_a_host_that_freezes_for_longer_than_a_short_stall_timeout_is_no_hang(user):
    playbook = user.playbook(serve={"fake-itl": 0.02}, bench={"num-prompts": 40}, timeouts={"stall": "2s"})
    child = user.start("matrix", "run", playbook, "--out", "run", "--json")
    user.await_requests()
    engine, others = pids(user, "--fake-rank 0"), pids(user, ".a/node ")
    send(signal.SIGSTOP, engine + others)
    time.sleep(3)
    send(signal.SIGCONT, others)
    time.sleep(0.6)
    send(signal.SIGCONT, engine)

    (cell,) = json.loads(user.finish(child).stdout)["cells"]
    assert (cell["outcome"], cell["attempts"], cell["metrics"]["completed"]) == ("pass", ["pass"], 40)
    records = [json.loads(line) for line in user.read(cell, "requests.jsonl").splitlines()]
    assert max(record["latency"] for record in records) > 3, "no request was open during the freeze"
    user.assert_nothing_left()


def test_down_removes_a_folder_whose_record_was_never_written(user):
    clusters = user.folder / "home/clusters" / socket.gethostname() / "pair"
    for name in ("0123abcd.a", "0123abcd.b"):
        (clusters / name / "node").mkdir(parents=True)
    (clusters / "0123abcd.b/node.json").touch()
    user.run("down", user.topology())
    user.assert_nothing_left()
