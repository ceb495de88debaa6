"""Shaped traffic and profiles, from the playbook to the bundle."""

import json

import pytest

from orchestrator.store.archive import read_archive
from tests.investigate import engine

pytestmark = pytest.mark.slow


def test_workloads_pass_and_each_keeps_its_own_profile(user):
    engine.install(user.folder)
    shapes = [{"bench.turns": 2}, {"bench.cancel-share": 0.5}, {"bench.dataset-name": "random-mm"}]
    playbook = engine.playbook(user, serve={"fake-itl": 0.03}, bench={"profile": True}, matrix={"include": shapes})
    cells = user.matrix(playbook)

    assert [cell["outcome"] for cell in cells] == ["pass"] * 3 and user.events().count("server_started") == 1
    assert cells[0]["metrics"]["total_input_tokens"] > 4 * 40
    assert cells[1]["metrics"]["completed"] + cells[1]["metrics"]["cancelled"] == 4
    for cell in cells:
        [trace] = (user.folder / "run" / cell["folder"]).glob("nodes/a/profile/*")
        assert json.loads(trace.read_text())["traceEvents"] and "The profiler ran" in json.dumps(cell)


def test_a_crash_under_a_trace_is_replayed_at_its_times(user, tmp_path):
    lines = ({"timestamp": 9 + at / 10, "input_length": 20, "output_length": 2, "hash_ids": [1, at]} for at in range(4))
    (user.folder / "t.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    bench = {"dataset-name": "timed_trace", "dataset-path": "t.jsonl"}
    user.matrix(user.playbook(bench=bench, serve={"fake-crash-after": 2, "fake-only-rank": 0}), status=1)
    bundle = user.folder / user.json("report", "run")["bundle"]

    read_archive(bundle, tmp_path / "open")
    sent = map(json.loads, (tmp_path / "open/requests.jsonl").read_text().splitlines())
    assert [request["at"] for request in sent] == pytest.approx([0, 0.1, 0.2, 0.3])
    assert "self-timed" in (tmp_path / "open/playbook.yaml").read_text()
    user.run("replay", str(bundle), "--yes", "--out", "again")
