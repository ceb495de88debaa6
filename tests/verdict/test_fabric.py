"""A cell on an RDMA fabric passes only with proof. The log lines follow NCCL's format strings."""

import json

import pytest

from orchestrator.store.records import Ending, Evidence
from orchestrator.verdict.judge import judge

IB = "a:1:1 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[0] [send] via NET/IB/0"
SOCKET = "b:1:1 [0] NCCL INFO Using network Socket"
PLUGIN = IB.replace("/IB/", "/IBext_v8/")
FOUND = "a:1:1 [0] NCCL INFO NET/IB : Using [0]mlx5_0:1/RoCE"
BUSY = ["5,5", "9000000,9000000"]


def attempt(folder, logs=("", ""), counters=((), ()), hca="", ending="finished", **evidence):
    Evidence(phase="bench", ending=Ending(kind=ending), requested=1, **{"fabric": "roce", "hosts": 2} | evidence).write(
        folder
    )
    (folder / "bench.json").write_text(json.dumps({"finished": True, "first_error": None, "completed": 1}))
    plans = [{"name": name, "env": {"NCCL_IB_HCA": hca}} for name in "ab"]
    (folder / "commands.json").write_text(json.dumps({"nodes": plans}))
    for name, log, rows in zip("ab", logs, counters, strict=True):
        (node := folder / "nodes" / name).mkdir(parents=True)
        (node / "serve.log").write_text(log and f"starting\n{log}\n")
        header = "rdma_mlx5_10:1_sent_bytes,rdma_mlx5_10:1_received_bytes"
        (node / "telemetry.csv").write_text("\n".join([header, *rows]) + "\n")
    return judge(folder)


@pytest.mark.parametrize(
    ("folder", "outcome", "kind"),
    [
        ({"logs": (IB, "")}, "pass", "rdma"),
        ({"logs": (IB, SOCKET), "counters": (BUSY, BUSY)}, "inconclusive", "tcp"),
        ({"logs": (IB.replace("/IB/", "/Socket/"), "")}, "inconclusive", "tcp"),
        ({"logs": (FOUND, FOUND)}, "inconclusive", "unknown"),
        ({"logs": (PLUGIN, "")}, "inconclusive", "unknown"),
        ({"logs": (PLUGIN, ""), "counters": (BUSY, BUSY)}, "pass", "rdma"),
        ({"counters": (BUSY, ())}, "inconclusive", "unknown"),
        ({"counters": [["0,0", "10,9000000"]] * 2}, "inconclusive", "unknown"),
        ({"counters": [["9000000,9000000", ",", "7,7"]] * 2}, "inconclusive", "unknown"),
        ({"counters": (BUSY, BUSY), "hca": "=mlx5_1:1"}, "inconclusive", "unknown"),
        ({"counters": (BUSY, BUSY), "hca": "^mlx5_1"}, "inconclusive", "unknown"),
        ({"counters": (BUSY, BUSY), "hca": "=mlx5_0:1,mlx5_10:1"}, "pass", "rdma"),
        ({"logs": ("", SOCKET), "waived": ["rdma-traffic"]}, "pass", "tcp"),
        ({"logs": ("", SOCKET), "ending": "stall"}, "hang", "tcp"),
        ({"logs": ("", SOCKET), "hosts": 1}, "pass", None),
        ({"logs": ("", SOCKET), "fabric": "tcp"}, "pass", None),
    ],
)
def test_what_counts_as_proof(tmp_path, folder, outcome, kind):
    verdict = attempt(tmp_path, **folder)
    assert (verdict.outcome, verdict.transport and verdict.transport.kind) == (outcome, kind)


def test_a_fall_back_is_shown_with_its_line_and_remedy(tmp_path):
    verdict = attempt(tmp_path, logs=(IB, SOCKET))

    assert (verdict.category, verdict.root_cause, verdict.where) == ("network_config", SOCKET, "nodes/b/serve.log:2")
    assert "fell back to TCP" in verdict.reason and "/dev/infiniband" in verdict.advice[0]
