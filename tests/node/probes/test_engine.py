"""What each process of a job is taken for."""

import json
import os
import signal
import sys

import pytest

from tests.node.probes.support import ACTOR, until

pytestmark = pytest.mark.slow


def start(node, job, script, posts, **env):
    node.call("start", name=job, argv=["sh", "-c", script], log=f"{job}.log", kind="engine", env=env)
    until(lambda: (node.folder / f"{job}.log").read_text().count("ready ") == posts)


def test_neither_a_shell_nor_the_router_is_a_worker_and_sglangs_address_is_found(node):
    actor = f"{sys.executable} -S {ACTOR}"
    start(node, "decode-0", f"RANK=3 sh -c '{actor} rank sleep; true'; true", 1, SGLANG_HOST_IP="127.0.0.12")
    start(node, "router", f"RANK=0 {actor} router sleep; true", 1)
    node.program("py-spy", "echo Thread 1")
    node.call("capture", folder="out", limit=30, gently=True)

    index = json.loads((node.folder / "out/stacks/index.json").read_text())
    found = sorted((one["job"], one["role"], one["rank"], one["title"][:3] == "sh ") for one in index["processes"])
    assert [one for one in found if one[1] in ("worker", "router")] == [
        ("decode-0", "worker", "rank3", False),
        ("router", "router", None, False),
    ]
    assert index["address"] == "127.0.0.12"


def test_sglang_cannot_do_without_its_detokenizer_but_restarts_a_tokenizer_worker(node):
    pids = node.act("serve", "sleep", "sglang::detokenizer=sleep", "sglang::tokenizer_worker:7=sleep")
    node.call("watch", file="telemetry.csv", gpus=[])
    node.call("poll", verify=True)
    for title in ("sglang::detokenizer", "sglang::tokenizer_worker:7"):
        os.kill(pids[title], signal.SIGKILL)
    until(lambda: node.activity().get("lost") and node.activity().get("departed"))
    assert node.activity()["lost"] == ["sglang::detokenizer"]
