"""Resume, selection, shards and cells side by side."""

import json
import random
import signal
import subprocess
import sys
import time

import pytest

from orchestrator.engines import load_playbook
from orchestrator.plan.commands import plan_cells
from orchestrator.plan.schedule import order, shard
from tests.support.user import eventually

slow = pytest.mark.slow
TWO_BY_THREE = {"bench.max-concurrency": [1, 2, 4], "serve.tag": ["x", "y"]}
ONE_NODE = {"nodes": {"a": {}}}


def table(cells):
    return [(cell["id"], cell["outcome"], cell["metrics"].get("completed"), len(cell["attempts"])) for cell in cells]


@slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("kills", [20])
def test_a_kill_at_any_moment_resumes_to_the_full_table(user, kills):
    matrix = {"bench.max-concurrency": [1, 2], "serve.tag": ["x", "y"], "include": [{"serve.fake-exit-at-start": 1}]}
    playbook = user.playbook(topology=user.topology(**ONE_NODE), matrix=matrix)
    began = time.monotonic()
    expected = table(user.matrix(playbook, out="whole", status=1))
    seconds, chance = time.monotonic() - began, random.Random(7)

    for number in range(kills):
        out = user.folder / f"killed-{number}"
        child = user.start("matrix", "run", playbook, "--out", out.name)
        time.sleep(seconds * (number + chance.random()) / kills)
        child.kill()
        child.communicate()
        finished = {path.parent for path in out.glob("cells/*/*/evidence.json")}

        cells = user.matrix(playbook, "--resume", out=out.name, status=1)
        assert table(cells) == expected
        assert finished <= {out / cell["folder"] for cell in cells}
    user.assert_nothing_left()


@slow
def test_a_failed_cell_stays_failed_unless_asked_and_a_changed_one_runs_again(user):
    def attempts(*args, status=1):
        return [cell["folder"][-1] for cell in user.matrix("play.yaml", *args, status=status)]

    user.playbook(topology=user.topology(**ONE_NODE), matrix={"serve.fake-error-after": [1, 100]})
    assert attempts() == attempts("--resume") == ["1", "1"]
    assert attempts("--retry-failed") == attempts("--resume", "--only", "after-100") == ["2", "1"]
    changed = user.run("matrix", "run", "play.yaml", "--out", "run", "--resume", "--set", "env.CHANGED=1", status=1)
    assert "2 cells run again" in changed.stderr
    assert attempts("--resume", "--set", "env.CHANGED=1") == ["3", "2"]
    assert json.loads((user.folder / "run/lock.json").read_text())["set"] == ["env.CHANGED=1"]


@slow
def test_a_changed_environment_under_the_same_playbook_is_no_stale_result(user):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", user.folder / "venv"], check=True)
    playbook = user.playbook(topology=user.topology(**ONE_NODE), image={"python": "./venv"})
    user.matrix(playbook)
    info = next((user.folder / "venv").glob("lib/*/site-packages")) / "engine-2.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: engine\nVersion: 2\n")
    assert user.matrix(playbook, "--resume")[0]["folders"] == ["cells/base/2"]


def test_the_order_starts_each_cluster_ray_and_server_once_and_shards_keep_servers_whole(user):
    matrix = {"bench.seed": [1, 2], "serve.tag": ["x", "y", "z"], "env.A": [1, 2], "image.python": ["/a", "/b"]}
    cells = plan_cells(load_playbook(str(user.folder / user.playbook(matrix=matrix))))

    def changes(key):
        values = [key(cell) for cluster in order(cells) for cell in cluster]
        return sum(one != before for one, before in zip(values, [None, *values], strict=False))

    assert [changes(lambda cell: cell.cluster_key), changes(lambda cell: cell.server_key)] == [2, 12]
    assert changes(lambda cell: (cell.cluster_key, cell.axes["env.A"])) == 4
    shards = [shard(cells, number, 5) for number in range(1, 6)]
    assert sorted(cell.id for one in shards for cell in one) == sorted(cell.id for cell in cells)
    assert sorted(len({cell.server_key for cell in one}) for one in shards) == [2, 2, 2, 3, 3]


@slow
def test_shards_merge_and_a_missing_one_is_no_pass(user):
    playbook = user.playbook(topology=user.topology(**ONE_NODE), matrix=TWO_BY_THREE)
    assert [len(user.matrix(playbook, "--shard", f"{n}/3", out=f"s{n}")) for n in (1, 2, 3)] == [3, 3, 0]

    merged = user.json("matrix", "merge", "s2", "s1", "s3", "--out", "all")
    assert [cell["id"] for cell in merged["cells"]] == [cell["id"] for cell in user.json("plan", playbook)["cells"]]
    assert all(user.read(cell, "requests.jsonl", "all") for cell in merged["cells"])
    assert {cell["folder"][-1] for cell in user.matrix(playbook, "--resume", out="all")} == {"1"}
    assert user.json("matrix", "merge", "s1", "s3", "--out", "part", status=3)["problems"] == [
        "shard 2 of 3 is missing."
    ]
    assert "same shard" in user.run("matrix", "merge", "s1", "s1", "--out", "twice", status=2).stderr


@slow
def test_only_set_fail_fast_and_budget(user):
    playbook = user.playbook(topology=user.topology(**ONE_NODE), matrix=TWO_BY_THREE)
    picked = user.matrix(playbook, "--only", "serve.tag=y,bench.max-concurrency=2", "--set", "bench.num-prompts=7")
    assert [(cell["axes"], cell["metrics"]["completed"]) for cell in picked] == [
        ({"bench.max-concurrency": 2, "serve.tag": "y"}, 7)
    ]
    pinned = user.json("plan", playbook, "--set", "serve.tag=y")["cells"]
    assert user.json("plan", playbook, "--only", "tag-y")["cells"] == pinned
    assert len(pinned) == 3 and picked[0]["id"] in [cell["id"] for cell in pinned]

    cells = user.matrix(playbook, "--fail-fast", "--set", "serve.fake-error-after=1", out="fast", status=1)
    assert [cell["outcome"] for cell in cells] == ["request_errors", *["skipped"] * 5]
    cells = user.matrix(playbook, "--budget", "4s", "--set", "serve.fake-itl=5", out="budget", status=3)
    assert all("time budget" in cell["reason"] for cell in cells)
    user.assert_nothing_left()


@pytest.mark.parametrize(
    ("args", "said"),
    [(["--only", "absent"], "matches no cell"), (["--set", "bench.num-promts=1"], "--set: unknown key `num-promts`")],
)
@slow
def test_a_bad_option_starts_nothing(user, args, said):
    assert said in user.run("matrix", "run", user.playbook(), *args, status=2).stderr
    assert not (user.folder / "runs").exists()


@slow
def test_cells_run_side_by_side_on_separate_gpus_and_an_interrupt_ends_them_all(user):
    topology = user.topology(nodes={"a": {"gpus": "40-43"}}, gpus={"model": "H100"}, parallelism={"tp": 2})
    playbook = user.playbook(topology=topology, serve={"fake-itl": 0.2}, matrix={"serve.tag": ["x", "y", "z"]})
    cells = user.matrix(playbook, "--parallel", "4")

    gpus = [json.loads(user.read(cell, "commands.json"))["nodes"][0]["env"]["CUDA_VISIBLE_DEVICES"] for cell in cells]
    assert set(gpus[:2]) == {"40,41", "42,43"}
    events = [event for event in user.events() if event.startswith("cell_")]
    assert events[:2] == ["cell_started"] * 2

    child = user.start(
        "matrix", "run", playbook, "--parallel", "2", "--set", "bench.num-prompts=999", "--out", "cut", "--json"
    )
    eventually(lambda: len(list(user.folder.glob("cut/cells/*/1/requests.jsonl"))) == 2, 60)
    child.send_signal(signal.SIGINT)
    outcomes = [cell["outcome"] for cell in json.loads(user.finish(child, status=130).stdout)["cells"]]
    assert outcomes == ["inconclusive", "inconclusive", "skipped"]
    user.assert_nothing_left()


@slow
def test_a_baseline_sets_the_exit_status(user):
    bench = {"num-prompts": 3, "max-concurrency": 3, "random-output-len": 10}
    playbook = user.playbook(topology=user.topology(**ONE_NODE), serve={"fake-itl": 0.02}, repeats=3, bench=bench)
    user.matrix(playbook, out="before")
    slower = ("--set", "serve.fake-itl=0.08", "--baseline", "before")
    summary = user.json("matrix", "run", playbook, "--out", "after", *slower, status=1)

    assert summary["cells"][0]["outcome"] == "pass" and summary["comparison"]["regressed"]
    assert "<error" in (user.folder / "after/junit.xml").read_text()
    assert user.json("matrix", "compare", "before", "after", status=1)["regressed"]
    assert "no regression" in user.run("matrix", "compare", "before", "after", "--threshold", "1000%").stdout
    assert "summary.json" in user.run("matrix", "compare", "before", "absent", status=2).stderr
    assert "absent" in user.run("matrix", "run", playbook, "--baseline", "absent", status=2).stderr
