import json
from random import Random

import pytest

from orchestrator.plan.portable import portable_playbook
from orchestrator.plan.prefix_cache import isolation
from orchestrator.plan.tools import dataset_file, tool_argv
from orchestrator.serving.liveness.stall import Served
from orchestrator.spec.bench import Bench
from orchestrator.spec.trace import TraceFormat, arrival
from tests.support.planning import cells, problems, write

TRACE = "bench: {dataset-name: timed_trace, dataset-path: t.jsonl"
LINE = {"timestamp": 5000, "input_length": 600, "output_length": 2, "hash_ids": [0, 1]}


def test_unset_keys_are_no_part_of_a_cell_and_a_plain_bench_proves_nothing_of_them():
    plain = Bench()
    assert plain.shape == {} and "turns" not in plain.model_dump()
    for keys in ({"turns": 2}, {"dataset-name": "random-mm"}, {"lora-modules": "a"}, {"json-schema": "{}"}):
        assert not Served(plain, 0).covers(other := Bench.model_validate(keys)) and Served(other, 0).covers(other)


def test_a_trace_is_sent_in_order_in_seconds_and_stays_out_of_a_portable_playbook(tmp_path):
    write(tmp_path, f"{json.dumps(LINE | {'timestamp': 7500})}\n{json.dumps(LINE)}\n", "t.jsonl")
    assert "Mooncake's traces need 512" in problems(tmp_path, TRACE + "}")[0]
    [cell] = cells(tmp_path, TRACE + ", timed-trace-chunk-hash-size: 512, timed-trace-sec-multiplier: 0.001}")
    bench = cell.settings.bench
    assert [json.loads(line)["timestamp"] for line in dataset_file(bench)[1].splitlines()] == [0, 2.5]
    assert (bench.num_prompts, bench.self_timed, isolation(cell)) == (2, True, "none")
    assert portable_playbook(cell, {})[0]["bench"] == {"num-prompts": 2, "ignore-eos": True}


def test_any_line_of_a_trace_is_read_or_refused_with_a_remedy():
    random, form = Random(0), TraceFormat(*LINE, 512)
    values = [None, True, -1, 0, 1.5, 600.0, "7", [], [[]], ["a"], {}, float("nan"), float("inf"), 10**400]
    for _ in range(300):
        try:
            read = arrival(LINE | {key: random.choice(values) for key in random.sample(list(LINE), 2)}, form)
        except ValueError as error:
            assert ". " in str(error)
        else:
            assert read.timestamp >= 0 and read.input_length == 600 and read.output_length in (2, 600)


@pytest.mark.parametrize(
    ("pasted", "absent"),
    [
        ("--dataset-name hf --dataset-path org/set --hf-split train --min-p 0.1 --no-stream", "--ignore-eos"),
        ("--dataset-name prefix_repetition --prefix-repetition-prefix-len 9 --lora-modules a b", "--random-input-len"),
        ("--ramp-up-strategy linear --ramp-up-start-rps 1 --ramp-up-end-rps 5", "--dataset-path"),
        ("--backend openai-embeddings --endpoint /v1/embeddings --random-batch-size 2", "--profile"),
        ("--dataset-name random-mm --random-mm-bucket-config '{(8, 9, 2): 1.0}' --metadata a=1 b=2", "--no-stream"),
    ],
)
def test_a_pasted_command_reaches_the_tool(tmp_path, pasted, absent):
    [cell] = cells(tmp_path, f"bench: >-\n  vllm bench serve --tool vllm --ready-check-timeout-sec 9 {pasted}")
    line = " ".join(tool_argv(cell)) + " "
    assert all(f"--{flag.strip()} " in line for flag in pasted.replace("'", "").split("--")[1:]) and absent not in line
    assert isolation(cell) == ("salt" if "hf" in pasted else "none")
    assert cell.settings.bench.requested == (0 if "hf" in pasted or "batch" in pasted else 1000)


@pytest.mark.parametrize(
    ("keys", "remedy"),
    [
        ("min-p: 0.1", "Set `tool: vllm`"),
        ("dataset-name: hf", "Set `tool: vllm`"),
        ("tool: vllm, turns: 2", "Use the built-in tool"),
        ("ramp-up-strategy: linear", "Give all three"),
        ("tools: [{parameters: {}}]", "a tool has no name"),
        ("json-schema: {type: object}, ignore-eos: true", "Remove `ignore-eos`"),
        ("dataset-name: random-mm, random-mm-bucket-config: '{(8, 8, 2): 1}'", "makes no videos"),
        ("random-mm-bucket-config: large", "these are not sizes"),
    ],
)
def test_a_workload_that_cannot_be_sent_is_refused(tmp_path, keys, remedy):
    [problem] = problems(tmp_path, f"bench: {{{keys}}}")
    assert remedy in problem


def test_an_axis_shows_a_default_and_a_flag_of_the_tool(tmp_path):
    found = cells(tmp_path, "matrix: {bench.turns: [1, 2], exclude: [{bench.turns: 2}]}")
    found += cells(tmp_path, "bench: {tool: vllm}\nmatrix: {bench.min-p: [0.5]}")
    assert [cell.axes for cell in found] == [{"bench.turns": 1}, {"bench.min-p": 0.5}]


def test_a_profile_takes_a_server_of_its_own_and_an_engine_that_can(tmp_path):
    found = cells(tmp_path, "matrix: {serve.seed: [1, 2], bench.profile: [false, true]}")
    assert len({cell.server_key for cell in found}) == 4
    [problem] = problems(tmp_path, "engine: custom\ncommand: serve {{ port }}\nbench: {profile: true}")
    assert "only vLLM and SGLang" in problem
