import contextlib
import csv
import time

import pytest

from orchestrator.node import processes
from tests.node.probes.support import Supervisor, until


def rows(path):
    with open(path) as file:
        return list(csv.DictReader(file))


def test_watching_starts_switches_and_stops(node):
    assert node.activity() == {}
    for name in ("one/telemetry.csv", "one/telemetry.csv", "two/telemetry.csv"):
        node.call("watch", file=name, gpus=[])
        until(lambda name=name: (node.folder / name).exists() and rows(node.folder / name))
        assert all(int(row["host_available_mib"]) > 0 for row in rows(node.folder / name))
    assert node.activity() == {"work": None, "work_kind": "", "busy": None, "spinning": None, "gpus": False} | {
        "lost": [],
        "departed": [],
        "stopped": [],
    }
    node.call("watch", file=None, gpus=[])
    assert node.activity() == {}
    assert "not inside" in node.ask("watch", file="../telemetry.csv", gpus=[])["error"]


@pytest.mark.slow
def test_gpu_columns_come_from_one_nvidia_smi_that_ends_with_the_watch(node):
    pids = node.folder / "pids"
    node.program(
        "nvidia-smi", f"echo $$ >>{pids}; while echo '3, GPU-a, 96, 7, [N/A], 18.5, 2411, 51'; do sleep 1; done"
    )
    node.call("watch", file="first.csv", gpus=["3"])
    node.call("watch", file="second.csv", gpus=["3"])
    until(lambda: node.activity()["work_kind"] == "GPU memory traffic")
    row = until(lambda: [row for row in rows(node.folder / "second.csv") if row["gpu0_use_percent"]])[-1]
    assert [value for key, value in row.items() if key.startswith("gpu0_")] == ["96", "7", "", "18.5", "2411", "51"]
    node.call("watch", file=None, gpus=[])
    (pid,) = pids.read_text().split()
    until(lambda: not processes.state(int(pid)))


@pytest.mark.slow
def test_real_processes_work_or_do_not(tmp_path):
    working = {
        "read": ("serve", "read"),
        "compilers": ("serve", "compile_in_children"),
        "ray worker": ("ray", "sleep", "ray::RayWorkerProc.run=compile_in_process"),
    }
    others = {
        "spin": ("serve", "spin"),
        "sleep": ("serve", "sleep"),
        "log": ("serve", "chatter"),
        "bench": ("bench", "read"),
        "daemons": ("ray", "read", "ray::DashboardAgent=read"),
    }
    with contextlib.ExitStack() as stack:
        nodes = {name: stack.enter_context(Supervisor(tmp_path / name)) for name in {**working, **others}}
        for name, job in {**others, **working}.items():
            nodes[name].act(*job)
        time.sleep(3)  # Until then they are newborn, and any use of CPU is work.
        for node in nodes.values():
            node.call("watch", file="telemetry.csv", gpus=[])
        until(lambda: all(nodes[name].activity()["work"] is not None for name in working))
        until(lambda: nodes["spin"].activity()["busy"] is not None)
        until(lambda: all(len(rows(node.folder / "telemetry.csv")) >= 3 for node in nodes.values()))
        found = {name: node.activity() for name, node in nodes.items()}
    assert {name: one["work_kind"] for name, one in found.items() if one["work"] is not None} == {
        "read": "reading or writing files",
        "compilers": "new processes",
        "ray worker": "computing in new memory",
    }
    assert [found[name]["busy"] for name in ("sleep", "bench", "daemons")] == [None] * 3
