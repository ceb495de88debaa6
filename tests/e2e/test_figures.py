"""The server's own figures, from a playbook to a cell's result."""

import json

import pytest

from tests.support.fake_engine import contract

pytestmark = pytest.mark.slow


def test_each_cell_has_its_own_figures_and_they_are_the_servers(user):
    queued = {"bench.max-concurrency": 4, "bench.random-output-len": 20, "bench.num-warmups": 1}
    include = [queued, {"bench.random-prefix-len": 160}, {"bench.duration": "6s", "bench.num-prompts": 100}]
    playbook = user.playbook(serve={"fake-slots": 1, "fake-itl": 0.01}, matrix={"include": include})
    url = user.json("up", "pair.yaml", "--serve", playbook)["server"]["url"]
    cells = user.matrix(playbook)
    crowded, shared, soak = (cell["metrics"] for cell in cells)

    assert 1 <= crowded["server_queue_peak"] <= 3 and 0 < crowded["server_kv_cache_peak"] < 1
    assert (crowded["server_preemptions"], crowded["server_prefix_hit_rate"]) == (0, 0)
    assert crowded["output_throughput_per_gpu"] == crowded["output_throughput"] / 2
    hits = contract.metrics(url)["prefix_cache_hits_total"]
    assert shared["server_prefix_hit_rate"] == hits / shared["total_input_tokens"] > 0.5
    assert abs(soak["drift_memory"]) < 0.2 and "drift_memory" not in shared
    assert not any(cell["advisories"] for cell in cells)
    first, *_, last = map(json.loads, user.read(cells[0], "server-metrics.jsonl").splitlines())
    assert last["processed"] - first["processed"] == crowded["total_input_tokens"] + crowded["total_output_tokens"]
