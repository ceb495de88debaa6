"""A server's life on nodes in memory: what each thing that can happen to it leaves as evidence."""

import json
from types import SimpleNamespace

import pytest

from orchestrator.commands import up
from orchestrator.errors import BedError, EngineError
from orchestrator.run.repro import ReproWriter
from orchestrator.serving.server import Server
from orchestrator.store.records import Evidence
from orchestrator.verdict.judge import judge
from tests.support.memory import cluster_of
from tests.support.planning import cells, write

FATAL = 'Traceback (most recent call last):\n  File "m.py", line 1, in load\nValueError: no such layer\n'
DIES = {"serve": {"exit": 1, "ready": False}, "prints": FATAL}
STARTS = {
    "the engine fails": ({"a": DIES}, "start_failure", "ValueError: no such layer"),
    "another node's command fails": ({"b": DIES}, "start_failure", "ValueError: no such layer"),
    "a worker is lost": ({"b": {"workers_lost": ["VLLM::Worker_TP1"]}}, "start_failure", "Worker_TP1 on b has died"),
    "it never answers": ({"a": {"serve": {"ready": False}}}, "start_failure", "did not answer within"),
    "the kernel ends a container": ({"b": {"lost_at": "poll", "oom": True}}, "start_failure", "out of memory"),
    "a node cannot be captured": ({"a": DIES, "b": {"lost_at": "capture"}}, "inconclusive", "b: the link"),
    "a node is lost before the launch": ({"b": {"lost_at": "ports"}}, "inconclusive", "b: the link"),
    "the scheduler's signal ends the engine first": (
        {"a": DIES, "b": {"taken": "job 7 was preempted"}},
        "inconclusive",
        "b: job 7 was preempted",
    ),
    "a disk is full": ({"a": DIES, "b": {"unfit": "the disk is full"}}, "inconclusive", "b: the disk is full"),
    "its port is taken": ({"a": {"serve": {"intruder": "port 8000 was taken"}}}, "inconclusive", "was taken"),
    "its script is missing": (
        {"a": DIES | {"prints": "python3: can't open file 'server.py'\n"}},
        "inconclusive",
        "could not be run",
    ),
}


@pytest.fixture
def cell(tmp_path):
    write(tmp_path, "version: 1\nname: two\nruntime: process\nlauncher: native\nnodes: {a: {}, b: {}}\n", "two.yaml")
    text = "topology: two.yaml\nengine: custom\ncommand: python3 server.py\ntimeouts: {startup: 0.05}\n"
    return cells(tmp_path, text, base="version: 1\n")[0]


def started(cell, folder, previous=None, **nodes):
    server = Server(previous.cluster if previous else cluster_of(cell.topology, **nodes), previous=previous)
    server.begin(cell, folder)
    server.watch(lambda: server.start("cell"))
    return server


@pytest.mark.parametrize(("nodes", "outcome", "words"), STARTS.values(), ids=STARTS)
def test_a_start_that_fails(cell, tmp_path, nodes, outcome, words):
    started(cell, tmp_path, **nodes)
    verdict = judge(tmp_path)
    assert verdict.outcome == outcome and words in f"{verdict.reason} {verdict.root_cause}"


@pytest.mark.parametrize(("nodes", "outcome", "words"), STARTS.values(), ids=STARTS)
def test_up_blames_whom_a_matrix_would(cell, tmp_path, monkeypatch, nodes, outcome, words):
    monkeypatch.setattr(ReproWriter, "write", lambda *_: None)  # It asks real hosts about themselves.
    files = {cell.id: SimpleNamespace(server={})}
    prepared = SimpleNamespace(contents=lambda *_: files, software=SimpleNamespace(lock={}))
    with pytest.raises(BedError if outcome == "inconclusive" else EngineError, match=words):
        up._serve(cluster_of(cell.topology, **nodes), cell, prepared, tmp_path / "logs")


def test_a_ready_server_has_no_evidence_yet_and_is_not_captured(cell, tmp_path):
    server = started(cell, tmp_path)
    assert server.watch(server.death) is None and Evidence.read(tmp_path) is None
    assert "capture" not in server.cluster.head.requests


@pytest.mark.parametrize(
    ("damage", "outcome"),
    [
        (lambda a, b: a.jobs["serve"].update(exit=-9), "crash"),
        (lambda a, b: b.workers_lost.append("VLLM::Worker_TP1"), "crash"),
        (lambda a, b: setattr(a, "health", 503), "crash"),
        (lambda a, b: vars(b).update(lost_at="poll", oom=True), "crash"),
        (lambda a, b: setattr(b, "lost_at", "poll"), "inconclusive"),
    ],
)
def test_a_ready_server_that_dies(cell, tmp_path, damage, outcome):
    server = started(cell, tmp_path)
    damage(*server.cluster.nodes.values())
    server.watch(server.death)
    assert judge(tmp_path).outcome == outcome


def test_an_interrupt_leaves_evidence_and_no_verdict(cell, tmp_path):
    def interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        started(cell, tmp_path, a={"prints": "loading\n"}).watch(interrupt)
    assert judge(tmp_path).outcome == "inconclusive"
    assert (tmp_path / "nodes/a/serve.log").read_text() == "loading\n"


def test_each_attempt_has_its_own_servers_start_and_none_of_its_shutdown(cell, tmp_path):
    first = started(cell, tmp_path / "1", a={"prints": "first\n"})
    first.begin(cell, tmp_path / "2")
    assert first.start("cell") is None
    first.stop(failed=False)
    first.cluster.head.prints = "second\n"
    started(cell, tmp_path / "3", previous=first)
    logs = [(tmp_path / name / "nodes/a/serve.log").read_text() for name in ("1", "2", "2/shutdown", "3")]
    assert logs == ["first\n", "first\n", "terminated\n", "second\n"]
    assert first.cluster.head.requests.count("start") == 2


def test_the_server_that_up_started_is_neither_launched_nor_stopped(cell, tmp_path):
    first = started(cell, tmp_path / "up")
    first.cluster.handover = {"server": first.record}
    first.cluster.head.requests.clear()
    leased = Server(first.cluster)
    leased.begin(cell, tmp_path / "cell")
    assert leased.start("cell") is None
    leased.stop(failed=True)
    assert not {"start", "stop", "configure"} & set(first.cluster.head.requests)
    assert json.loads((tmp_path / "cell/commands.json").read_text())["nodes"][1]["serve"] == ["python3", "server.py"]
