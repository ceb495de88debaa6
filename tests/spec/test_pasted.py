"""A pasted command means what it means to vLLM. What a run cannot use is refused, or named in a warning."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.engines import load_playbook
from orchestrator.errors import InputError
from orchestrator.plan.commands import plan_cells
from orchestrator.plan.remarks import remarks
from orchestrator.spec.yamlfile import read_value
from tests.support.planning import BASE, cells, head_argv, problems, write


def planned(folder, text, sets=()):
    playbook = load_playbook(write(folder, BASE + text), sets=sets)
    found = plan_cells(playbook)
    return found, [text.replace(f"{folder}/", "") for text in remarks(playbook, found)]


@pytest.mark.parametrize(
    ("text", "sets", "sizes"),
    [
        ("serve: vllm serve a/b -pp 2", [], [(1, 2, 1)]),
        ("serve: vllm serve", [], [(1, 1, 1)]),
        ("serve: a/b -dp 2", [], [(1, 1, 2)]),
        ("serve: [--model, a/b, -pp, 2]", [], [(1, 2, 1)]),
        ("serve: |\n  # why\n  $ python -m vllm.entrypoints.openai.api_server \\\n  -pp 2", [], [(1, 2, 1)]),
        ("serve: vllm serve a/b -pp 2\nparallelism: {tp: 4}", [], [(4, 2, 1)]),
        ("serve: vllm serve a/b", ["model=c/d"], [(1, 1, 1)]),
        ("", ["serve=vllm serve a/b -pp 2"], [(1, 2, 1)]),
        ("serve: vllm serve a/b -pp 2\nmatrix: {parallelism.tp: [1, 2]}", [], [(1, 2, 1), (2, 2, 1)]),
        ("matrix: {serve: [vllm serve a/b -pp 2, --seed 1]}", [], [(1, 2, 1), (8, 1, 1)]),
        ("serve: --seed 1", [], [(8, 1, 1)]),
    ],
)
def test_a_whole_command_takes_no_size_from_the_topology(tmp_path, text, sets, sizes):
    layouts = [cell.topology.parallelism for cell in planned(tmp_path, text, sets)[0]]
    assert [(one.tp, one.pp, one.dp) for one in layouts] == sizes


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("serve: vllm serve a/b -pp 2", "does not set the topology's tp 8"),
        ("serve: -ep", "add to the topology's tp 8"),
        ("serve: /opt/env/bin/vllm serve a/b -tp 8", "`/opt/env/bin/vllm` is left out"),
        ("serve: uv run vllm serve a/b -tp 8", "`uv run` is left out"),
        ("serve: --seed 1 --seed 2", "--seed repeats"),
        ("serve: --distributed-executor-backend ray -dpb mp", "-dpb repeats"),
        ("serve: -tp 1 --distributed-executor-backend mp", "default executor"),
        ("serve: -tp 1 -dp 2 --distributed-executor-backend ray", "--data-parallel-backend ray"),
        ("""serve: -cc '{"a":1}' -cc.b 2""", "are merged"),
        ("serve: -v a -v b\nengine: custom\ncommand: x", "-v repeats"),
        ("bench: vllm bench serve --base-url http://localhost:9000/", "--base-url is left out"),
        ("bench: --host ::1 --port 9", "--host, --port are left out"),
        ("bench: {tokenizer: c/d}", "--tokenizer is left out"),
        ("bench: --result-dir ~/out", "--result-dir is left out"),
        ("bench: --input-len 8 --random-input-len 9", "--random-input-len repeats"),
        ("bench: {tool: vllm, flags: --logprobs 1 --logprobs 2}", "--logprobs repeats"),
        ("matrix: {bench.model: [c/d, e/f]}", "--model is left out"),
    ],
)
def test_what_is_not_used_as_written_is_named(tmp_path, text, said):
    (warning,) = planned(tmp_path, text)[1]
    assert warning.startswith("p.yaml:4: ") and said in warning


def test_an_unused_setting_on_the_command_line_is_named(tmp_path):
    (warning,) = planned(tmp_path, "", ["bench.port=9"])[1]
    assert warning.startswith("--set: bench: --port is left out")


def test_a_command_that_is_used_whole_gets_no_warning(tmp_path):
    text = "serve: vllm serve a/b -tp 8 --distributed-executor-backend mp\nbench: vllm bench serve --num-prompts 2"
    assert planned(tmp_path, text)[1] == []


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("bench: vllm bench serve --base-url https://me:hunter2@api.example.com", "--base-url names another host"),
        ("bench: {host: 192.0.2.1}", "--host names another host"),
        ("bench: --base-url http://localhost:8000/gateway", "has a path"),
        ("bench: vllm serve --seed 1", "is not `vllm bench serve`"),
        ("serve: vllm bench serve --seed 1", "is not `vllm serve`"),
        ("serve: python -m vllm.entrypoints.grpc_server --seed 1", "is not `vllm serve`"),
        ("serve: |\n  vllm serve a/b --served-model-name x\n  vllm bench serve --seed 1", "a second command"),
        ("serve: --middleware a.B --middleware c.D", "every --middleware"),
        ("serve: --download-dir ~/models", "needs a shell"),
        ("serve: --seed `date +%s`", "needs a shell"),
    ],
)
def test_what_would_mean_something_else_is_refused(tmp_path, text, said):
    (problem,) = problems(tmp_path, text)
    assert problem.startswith("p.yaml:4: ") and said in problem and "hunter2" not in problem


@pytest.mark.parametrize(
    ("flags", "tail"),
    [
        ("--root-path ''", ["--root-path", ""]),
        ("-cc.a+ x -cc.a+ y,z", ["--compilation-config", '{"a":["x","y","z"]}']),
        ("""-cc '{"a":1}' -cc '{"b":2}'""", ["--compilation-config", '{"b":2}']),
    ],
)
def test_flags_are_read_as_vllm_reads_them(tmp_path, flags, tail):
    assert head_argv(tmp_path, f"serve: {flags}")[-2:] == tail


@pytest.mark.parametrize(
    ("values", "number"),
    [
        ("[8,192, 16,384]", "8192"),
        ("[8,192,16,384]", "8192"),
        ("[32,768]", "32768"),
        ("[1,000]", "1000"),
        ("[512, 1,500]", "1500"),
        ("[1,048,576]", "1048576"),
        ("[1,500,\n    2,500]", "1500"),
        ("[0,85, 0,9]", "0.85"),
    ],
)
def test_a_number_with_commas_is_refused(tmp_path, values, number):
    (problem,) = problems(tmp_path, f"matrix:\n  serve.a: {values}")
    assert problem.startswith("p.yaml:5: ") and f"Write {number} for one number" in problem


def test_a_number_with_commas_in_a_mapping_is_refused(tmp_path):
    assert "splits `8,192`" in problems(tmp_path, "serve: {cc: {size: 8,192}}")[0]


@pytest.mark.parametrize("values", ["1,2,4", "128,256,512", "64,512", "1,10,100", "1,2, 4", "8, 192", "96,192,384,768"])
def test_a_list_without_spaces_is_a_list(tmp_path, values):
    assert len(cells(tmp_path, f"matrix:\n  serve.a: [{values}]")) == values.count(",") + 1


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 10**7), min_size=2, max_size=5))
def test_numbers_are_read_as_written_or_refused(numbers):
    assert read_value(str(numbers)) == list(map(str, numbers))
    if max(numbers) > 999:
        with pytest.raises(InputError, match="for one number"):
            read_value(f"[{', '.join(f'{number:,}' for number in numbers)}]")
