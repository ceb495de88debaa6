"""Cells: which there are, their ids, and what is expected of each."""

import json
from dataclasses import replace

import pytest

from orchestrator.engines import load_playbook
from orchestrator.errors import InputError
from orchestrator.plan.cells import make_cell, unmatched
from orchestrator.plan.commands import cell_to_serve, flag_secrets, plan_cells
from orchestrator.plan.models import HubModel, hub_models
from orchestrator.run.repro import run_before
from tests.support.planning import BASE, cells, plan, problems, write

GRID = "serve.a: [1, 2], bench.seed: [3, 4]"


@pytest.mark.parametrize(
    ("matrix", "values"),
    [
        ("", [()]),
        (GRID, [(1, 3), (1, 4), (2, 3), (2, 4)]),
        (GRID + ", exclude: [{serve.a: 1, bench.seed: 4}]", [(1, 3), (2, 3), (2, 4)]),
        (GRID + ", exclude: [{serve.a: [1, 9]}], include: [{serve.a: 1}]", [(2, 3), (2, 4), (1,)]),
        ("serve.a: [1, '1'], include: [{serve.a: 1}]", [(1,)]),
        ("include: [{serve.a: 1}, {serve: --a 2}]", [(1,), (2,)]),
        ("serve.a: [x, null]", [("x",), (None,)]),
        ("topology: [local, h100x8-tp], launcher: native", [("local", "native"), ("h100x8-tp", "native")]),
    ],
)
def test_cells(tmp_path, matrix, values):
    assert [tuple(cell.axes.values()) for cell in cells(tmp_path, f"matrix: {{{matrix}}}")] == values


def test_cells_that_share_their_parts_equal_cells_made_alone(tmp_path):
    text = """
matrix:
  bench.seed: [1, 2]
  serve.a: [x, null]
  bench: [{top-k: 1, backend: openai-chat}, --input-len 9]
  parallelism.tp: [1, 64]
  launcher: [ray, native]
expect: {when: {bench.seed: 2}, outcome: hang}
"""
    playbook = load_playbook(write(tmp_path, BASE + text))
    found = plan_cells(playbook)
    assert len(found) == 32
    for cell in found:
        alone = make_cell(playbook, cell.choice)
        assert replace(cell, expect=None) == alone
        assert (list(cell.axes), cell.values, cell.server_key) == (list(alone.axes), alone.values, alone.server_key)
        assert bool(cell.expect) == (cell.settings.bench.seed == 2)


def test_a_replay_keeps_its_references_however_many_benches_came_before(tmp_path):
    reference, *benched, failed = cells(tmp_path, f"matrix: {{bench.seed: {list(range(60))}}}")
    assert run_before(failed, [reference], [*benched, *[failed] * 60]) == [reference, *benched[-50:]]


def test_an_axis_overrides_the_base_under_any_alias(tmp_path):
    found = cells(tmp_path, "serve: -cc.a 1 -cc.b 2\nmatrix: {serve.compilation_config.a: [3, null]}")
    assert [cell.settings.serve["compilation-config"] for cell in found] == [{"a": 3, "b": 2}, {"b": 2}]


def test_ids_survive_reordering_respelling_and_growth(tmp_path):
    before = {cell.id for cell in cells(tmp_path, "matrix: {serve.tp: [2, 4], bench.num-prompts: [1]}")}
    after = {cell.id for cell in cells(tmp_path, "matrix: {bench.num_prompts: [9, 1], parallelism.tp: [4, 2]}")}
    assert before < after
    assert cells(tmp_path, "matrix: {serve.tp: [2]}")[0].id == "tp-2-146016"


def test_ids_do_not_depend_on_the_folder(tmp_path):
    text = "matrix: {model: [./m], image.wheel: [./v.whl]}"
    assert cells(tmp_path / "a", text)[0].id == cells(tmp_path / "b", text)[0].id


def test_only_cells_that_differ_in_bench_share_a_server(tmp_path):
    a, b, c, d = (cell.server_key for cell in cells(tmp_path, f"matrix: {{{GRID}}}"))
    assert a == b != c == d


@pytest.mark.parametrize(
    ("axis", "when", "outcomes"),
    [
        ("serve.a: [0.9, 0.5]", "serve.a: 0.90", "hang pass"),
        ("serve.a: [1, 2, 3]", "serve.a: [1, 3]", "hang pass hang"),
        ("serve.enforce-eager: [true, null]", "serve.enforce-eager: false", "pass hang"),
        ("serve.tp: [2, 4]", "parallelism: {tp: 4}", "pass hang"),
        ("bench.seed: [1]", "launcher: native", "hang"),
        ("image.version: [0.10, 0.1]", "image.version: 0.10", "hang pass"),
        ("env.A: [1.10, 1.1]", "env.A: 1.1", "pass hang"),
    ],
)
def test_expectations(tmp_path, axis, when, outcomes):
    document = plan(tmp_path, f"matrix: {{{axis}}}\nexpect: [{{when: {{{when}}}, outcome: hang}}]")
    assert [cell["expected"] for cell in document["cells"]] == outcomes.split()


def test_the_first_matching_expectation_wins(tmp_path):
    text = "matrix: {serve.a: [1, 2]}\nexpect: [{when: {serve.a: 2}, outcome: hang}, {metrics: {p99_ttft_ms: <= 5}}]"
    first, second = cells(tmp_path, text)
    assert (first.expect.metrics["p99_ttft_ms"].max, second.expect.outcome) == (5, "hang")


def test_conditions_that_match_nothing_are_warned_of(tmp_path):
    text = "matrix:\n  serve.a: [1, 2]\n  exclude:\n  - {serve.a: 2}\n  - {serve.b: 2}\nexpect: [{when: {serve.b: 1}}]"
    path = write(tmp_path, BASE + text)
    playbook = load_playbook(path)
    assert [line.split(" ")[0] for line in unmatched(playbook, plan_cells(playbook))] == [f"{path}:8:", f"{path}:9:"]


def test_a_cell_that_cannot_fit_is_skipped(tmp_path):
    fits, skipped = plan(tmp_path, "matrix:\n  parallelism.tp:\n  - 8\n  - 16")["cells"]
    assert (fits["outcome"], skipped["outcome"], skipped["nodes"]) == (None, "skipped", [])
    assert "p.yaml:7: tp 16 needs 16 GPUs" in skipped["reason"]


@pytest.mark.parametrize(
    "text",
    [
        "env: {HF_TOKEN: hunter22}",
        "env: [MY_API_KEY=hunter22]",
        "serve: --api-key hunter22 --hf-token=hunter22",
        "matrix: {env.HF_TOKEN: [hunter22, hunter23], serve.api-key: [hunter22]}",
        "matrix: {env.DB_URL: ['redis://:hunter22@a', 'redis://:hunter23@a']}",
        "matrix: {bench.extra-body: [{user: {api_key: hunter22}}]}",
        "secrets: [FROM_THE_SHELL]",
    ],
)
def test_secrets_are_not_in_the_plan(tmp_path, monkeypatch, text):
    monkeypatch.setenv("FROM_THE_SHELL", "hunter22")
    monkeypatch.setenv("HF_TOKEN", "hunter22")
    assert "hunter2" not in json.dumps(plan(tmp_path, text))


def test_a_secret_flag_travels_in_a_variable(tmp_path):
    assert flag_secrets(cells(tmp_path, "serve: {api-key: 007}")[0]) == {"VLLM_API_KEY": "007"}


def test_a_cell_is_named_by_part_of_its_id_and_a_bench_flag_is_sent_to_bench(tmp_path):
    playbook = load_playbook(write(tmp_path, BASE + "matrix: {serve.a: [x1, x2]}"))
    assert cell_to_serve(playbook, "x2").axes == {"serve.a": "x2"}
    with pytest.raises(InputError, match="has no cell `a-x`"):
        cell_to_serve(playbook, "a-x")
    assert "`bench.max-concurrency`" in problems(tmp_path, "matrix: {max-concurrency: [1]}")[0]


def test_hub_models(tmp_path):
    (cell,) = cells(tmp_path, "serve: {revision: 123, load-format: dummy, tokenizer: /t, sc: {model: c/d}}")
    assert hub_models(cell) == [HubModel("a/b", "123", weights=False), HubModel("c/d")]


@pytest.mark.parametrize(
    ("keys", "servers"), [("bench.seed bench.top-k bench.num-warmups", 1), ("serve.a serve.b env.C", 1000)]
)
def test_a_thousand_cells_have_their_own_ids_and_share_servers(tmp_path, keys, servers):
    found = plan(tmp_path, "matrix:\n" + "".join(f"  {key}: {list(range(10))}\n" for key in keys.split()))["cells"]
    assert (len({cell["id"] for cell in found}), len({cell["server"] for cell in found})) == (1000, servers)
