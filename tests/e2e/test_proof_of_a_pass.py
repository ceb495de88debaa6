"""A pass needs proof: our own listener, every worker alive, readable text and a log without a fatal error."""

import json
import socket

import pytest

from orchestrator.store.records import Evidence
from orchestrator.verdict.judge import judge
from tests.node.bench.support import Scripted, answer
from tests.store.formats.support import unpack
from tests.support.fake_engine import contract
from tests.support.user import eventually

ILLEGAL = "RuntimeError: CUDA error: an illegal memory access was encountered"


def one_node(user, **changes):
    return user.playbook(topology=user.topology(nodes={"a": {}}), **changes)


@pytest.mark.slow
def test_a_server_that_takes_our_port_gets_no_request(user):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    run = user.start("matrix", "run", one_node(user, serve={"port": port, "fake-start-delay": 60}), "--out", "run")
    eventually(lambda: "server_started" in user.events())
    asked = []
    with Scripted(port) as stranger:
        stranger.routes["/health"] = lambda body: asked.append(body) or answer({})
        said = user.finish(run, status=3)
        stranger.shutdown()

    assert f"inconclusive: a: port {port} was taken by a process" in said.stderr
    assert asked == stranger.bodies == []
    user.assert_nothing_left()


@pytest.mark.slow
def test_a_server_that_only_seems_to_work_does_not_pass(user):
    cases = [
        ({"fake-worker": True, "fake-lose-child-at": 4}, "crash", "VLLM::Worker_TP0 on a has died"),
        ({"fake-log-fault-at": 2}, "crash", ILLEGAL),
        ({"fake-nan-after": 2}, "wrong_output", "only `!`"),
        ({"fake-runaway-after": 2}, "request_errors", "ran past max_tokens 4"),
        ({"fake-keep-alive-after": 2}, "hang", "request 3 is stuck"),
        ({"fake-nan-after": 0, "load-format": "dummy"}, "pass", ""),
        ({"fake-helper": True, "fake-lose-child-at": 2}, "pass", ""),
    ]
    matrix = {"include": [{"serve": flags} for flags, _, _ in cases]}
    cells = user.matrix(one_node(user, matrix=matrix, timeouts={"stall": "2s"}), status=1)

    assert [cell["outcome"] for cell in cells] == [outcome for _, outcome, _ in cases]
    assert [
        cause for cell, (_, _, cause) in zip(cells, cases, strict=True) if cause not in (cell["root_cause"] or "")
    ] == []
    assert cells[1]["category"] == "cuda_illegal_access" and user.read(cells[1], "stacks.txt")
    assert "ended during the load: `helper" in cells[-1]["advisories"][0]
    user.assert_nothing_left()


@pytest.mark.slow
def test_a_worker_that_died_between_two_runs_is_remembered(user):
    playbook = one_node(user, serve={"fake-worker": True})
    user.run("up", "pair.yaml", "--serve", playbook)
    (worker,) = [pid for pid, title in user.processes().items() if title.startswith("VLLM::Worker")]
    user.run("exec", "pair.yaml", "--", "sh", "-c", f"kill -9 {worker}")

    (cell,) = user.matrix(playbook, status=1)
    assert (cell["outcome"], cell["reason"]) == ("crash", "VLLM::Worker_TP0 on a has died")


@pytest.mark.slow
def test_no_bench_profits_from_the_prefix_cache_of_an_earlier_one(user):
    prompts = [{"prompt": f"{word} " * 60} for word in ("one", "two", "six")]
    (user.folder / "own.jsonl").write_text("".join(json.dumps(one) + "\n" for one in prompts))
    bench = {"dataset-name": "custom", "dataset-path": "own.jsonl", "custom-output-len": 2, "num-warmups": 1}
    matrix = {"include": [{"repeats": 2}, {"bench.max-concurrency": 2}, {"bench.duration": "0.2s"}]}
    playbook = one_node(user, bench=bench, matrix=matrix)
    url = user.json("up", "pair.yaml", "--serve", playbook)["server"]["url"]
    user.matrix(playbook)
    user.matrix(playbook, out="again")

    counters = contract.metrics(url)
    assert counters["prefix_cache_hits_total"] == 0 < counters["prefix_cache_queries_total"]


@pytest.mark.parametrize(
    ("line", "under_load", "category"),
    [
        (f"(Worker_TP1 pid=5) ERROR 01-02 03:04:05 [executor.py:1] {ILLEGAL}", True, "cuda_illegal_access"),
        (f"(Worker_TP1 pid=5) ERROR 01-02 03:04:05 [executor.py:1] {ILLEGAL}", False, "cuda_illegal_access"),
        ("NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus", True, "gpu_hardware"),
        ("RuntimeError: CUDA error: device-side assert triggered", True, "assertion"),
        ("RuntimeError: CUDA error: unknown error", True, "exception"),
        ("Fatal Python error: Segmentation fault", True, "native_crash"),
        ("[rank1]:[E] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9)", True, "nccl_timeout"),
        ("ERROR 01-02 03:04:05 [a.py:1] Worker proc VllmWorker-1 died unexpectedly", True, "exception"),
        ("Fatal Python error: Segmentation fault", False, "none"),
        ("WARNING 01-02 03:04:05 [a.py:1] falling back: no kernel image is available", True, "none"),
        ("INFO 01-02 03:04:05 [a.py:1] prompt: 'why an illegal memory access?'", True, "none"),
        ("ConnectionResetError: [Errno 104] Connection reset by peer", True, "none"),
    ],
)
def test_a_fatal_line_in_the_log_outweighs_good_replies(tmp_path, line, under_load, category):
    attempt = unpack("run", tmp_path) / "cells/num-prompts-2-ac8b44/1"
    log, evidence = attempt / "nodes/b/serve.log", Evidence.read(attempt)
    before = log.stat().st_size
    with log.open("a") as file:
        file.write(f'{line}\nINFO:     127.0.0.1:1 - "POST /v1/completions HTTP/1.1" 200 OK\n')
    evidence.startup_bytes = {"b": before if under_load else log.stat().st_size}
    evidence.write(attempt)

    verdict = judge(attempt)
    assert (verdict.outcome, verdict.category) == ("pass" if category == "none" else "crash", category)
