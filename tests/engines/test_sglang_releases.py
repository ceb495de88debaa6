"""The releases in which SGLang's flags came, as their wheels have them."""

import pytest

from orchestrator.plan.commands import plan_server
from orchestrator.plan.sites import assumed_sites
from tests.support.planning import cells, problems

EAGER, EXPERTS = "serve: {enforce-eager: true}", "parallelism: {tp: 8, expert_parallel: true}"
SPLIT = "parallelism: {tp: 1}\nroles: {prefill: {}, decode: {}}"


@pytest.mark.parametrize(
    ("text", "word", "without", "with_it"),
    [
        (EAGER, "--disable-piecewise-cuda-graph", "0.5.9", "0.5.10"),
        (EAGER, "--disable-prefill-cuda-graph", "0.5.13", "0.5.14"),
        (EAGER, "--disable-cuda-graph", "0.5.14", "0.5.13"),
        (EXPERTS, "--enable-ep-moe", "0.5.1", "0.4.10"),
        (SPLIT, "mooncake_tcp", "0.5.12", "0.5.13"),
        (SPLIT, "MC_FORCE_TCP", "0.5.13", "0.5.12"),
    ],
)
def test_a_release_gets_only_what_it_has(tmp_path, text, word, without, with_it):
    for version in (without, with_it):
        (cell,) = cells(tmp_path, f"engine: sglang\nimage: {{version: {version}}}\n{text}")
        job = plan_server(cell, assumed_sites(cell.topology)).server_jobs[0]
        assert (word in (*job.argv, *job.env)) == (version == with_it)


def test_dcp_is_refused_before_the_release_that_brought_it(tmp_path):
    text = "engine: sglang\nparallelism: {dcp: 2}\nimage: {version: %s}"
    assert "since 0.5.15" in problems(tmp_path, text % "0.5.14")[0]
    assert cells(tmp_path, text % "0.5.15")
