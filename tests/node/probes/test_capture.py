import json
import os
import shutil
import socket
import threading
import time

import pytest

from orchestrator.node import processes
from orchestrator.node.jobs import Jobs
from orchestrator.node.probes import engine
from orchestrator.verdict.stacks import fold
from tests.node.probes.support import Supervisor, until


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(30)
        yield server


def index(folder):
    return {entry["pid"]: entry for entry in json.loads((folder / "stacks/index.json").read_text())["processes"]}


def test_each_missing_item_has_its_reason(node):
    node.program("dmesg", "echo 'dmesg: read kernel buffer failed: Operation not permitted'; exit 1")
    node.call("watch", file="telemetry.csv", gpus=[])
    reply = node.call("capture", folder="capture", limit=15)
    assert reply == json.loads((node.folder / "capture/capture.json").read_text())
    assert reply["oom_kills"] is None
    assert {name: reason for name, reason in reply["items"].items() if name != "rdma"} == {
        "processes": None,
        "stacks": "no engine process is running",
        "gpu": "the node has no GPUs",
        "nccl_ras": "NCCL_RAS_ADDR is not set",
        "kernel": "dmesg: read kernel buffer failed: Operation not permitted",
    }
    node.program("dmesg", "true")
    assert node.call("capture", folder="capture", limit=15) == reply


def test_a_probe_that_ends_while_processes_are_listed_is_not_the_engines(tmp_path):
    jobs = Jobs(str(tmp_path))
    with jobs.stream(["sleep", "60"], dict(os.environ)) as probe:
        table = {probe.pid: processes.table()[probe.pid]}
        assert engine.family(jobs, table) == []
    assert engine.family(jobs, table) == []


@pytest.mark.slow
def test_a_frozen_rank_is_captured_left_frozen_and_named(tmp_path):
    with Supervisor(tmp_path / "a") as a, Supervisor(tmp_path / "b") as b:
        a.configure(secrets=["hunter2"])
        here = a.act("serve", "sleep", "VLLM::Worker_TP0=all_reduce", "key-hunter2=spin")
        there = b.act("ray", "sleep", "ray::IDLE=sleep", "ray::DashboardAgent=sleep", "ray::RayWorkerProc.run=sleep")
        frozen = b.call("fault", action="freeze", token="1")["pid"]
        until(lambda: processes.state(frozen) == "T")
        for node in (a, b):
            assert node.call("capture", folder="capture", limit=60)["items"]["stacks"] is None
            shutil.copytree(node.folder / "capture", tmp_path / "nodes" / node.folder.name)
        assert [pid for pid in (here | there).values() if processes.state(pid) in "Tt"] == [frozen]
    entries = index(tmp_path / "nodes/a")
    assert {title: (entries[pid]["role"], len(entries[pid]["files"])) for title, pid in here.items()} == {
        "serve": ("api", 3),
        "VLLM::Worker_TP0": ("worker", 3),
        "key-*******": ("other", 3),
    }
    assert entries[here["key-*******"]]["cpu_percent"] > entries[here["serve"]]["cpu_percent"]
    assert list(index(tmp_path / "nodes/b")) == [frozen]
    assert not [path for path in (tmp_path / "nodes").rglob("*.*") if "hunter2" in path.read_text()]
    (tmp_path / "nodes/b/serve.log").write_text(f"(Worker_TP1 pid={frozen}) INFO loading\n")
    folded = fold(tmp_path)
    assert folded.summary.startswith(f"b Worker_TP1 pid {frozen} is stopped.\na Worker_TP0")
    assert "libc.so" in folded.text()


@pytest.mark.slow
def test_probes_that_hang_cost_only_the_limit(node, listener):
    for name in ("py-spy", "nvidia-smi", "dmesg"):
        node.program(name, "exec sleep 100")
    node.configure(NCCL_RAS_ADDR=f"127.0.0.1:{listener.getsockname()[1]}")
    pid = node.act("serve", "sleep")["serve"]
    node.call("watch", file="telemetry.csv", gpus=["0"])
    began = time.monotonic()
    items = node.call("capture", folder="capture", limit=2.5)["items"]
    assert time.monotonic() - began < 5
    assert all(items[name] for name in ("stacks", "gpu", "nccl_ras", "kernel"))
    assert items["processes"] is None
    until((node.folder / "capture/stacks/index.json").exists)
    assert "py-spy" in index(node.folder / "capture")[pid]["error"]
    assert node.call("shutdown")["left"] == []


@pytest.mark.slow
def test_ras_is_asked_twice_and_only_our_own_oom_kills_count(node, listener):
    def answer():
        for _ in range(2):
            with listener.accept()[0] as connection:
                connection.sendall(b"MISMATCH after " + connection.recv(100))

    threading.Thread(target=answer, daemon=True).start()
    node.configure(NCCL_RAS_ADDR=f"127.0.0.1:{listener.getsockname()[1]}")
    log, was_read = node.folder / "kernel.log", node.folder / "read"
    log.write_text("[1.0] NVRM: Xid (PCI:0000:01:00): 13, from an earlier run\n")
    node.program("dmesg", f"cat {log}; touch {was_read}")
    pid = node.act("serve", "sleep")["serve"]
    node.call("watch", file="telemetry.csv", gpus=[])
    until(was_read.exists)
    news = [f"[2.0] Out of memory: Killed process {victim} (python3)\n" for victim in (pid, 1)]
    log.write_text(log.read_text() + "[1.5] eth0: link up\n" + "".join(news))
    node.call("fault", action="kill", token="1")
    until(lambda: pid not in processes.table())
    assert node.call("capture", folder="capture", limit=15)["oom_kills"] == 1
    assert (node.folder / "capture/kernel.txt").read_text() == "".join(news)
    replies = [path.read_text() for path in node.folder.glob("capture/nccl-ras-*.txt")]
    assert replies == ["MISMATCH after verbose status\n"] * 2
