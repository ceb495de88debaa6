"""Tools, data sets and goodput, from the playbook to the requests."""

import json
import random
import shlex

import pytest

from orchestrator.engines import load_playbook
from orchestrator.errors import InputError
from orchestrator.plan.commands import plan_cells
from orchestrator.plan.tools import dataset_file, tool_argv

from .support import GOOD

CUSTOM = "dataset-name: custom, dataset-path: p.jsonl"
SHAREGPT = "dataset-name: sharegpt, dataset-path: p.jsonl"


@pytest.fixture
def cell(tmp_path):
    def load(bench, prompts=b'{"prompt": "a"}', rest=""):
        (tmp_path / "p.jsonl").write_bytes(prompts)
        (tmp_path / "t.yaml").write_text("version: 1\nnodes: {a: {}}")
        (tmp_path / "p.yaml").write_text(f"version: 1\ntopology: t\nmodel: a/b\nbench: {{{bench}}}\n{rest}")
        return plan_cells(load_playbook(str(tmp_path / "p.yaml")))[0]

    return load


def conversations(*pairs):
    return json.dumps([{"conversations": [{"value": text} for text in pair]} for pair in pairs]).encode()


@pytest.mark.parametrize(
    ("bench", "more", "words"),
    [
        ("tool: command", {}, "nothing to run"),
        ("flags: {logprobs: 1}", {}, "Set `tool: vllm`"),
        ("tool: vllm, duration: 1m", {}, "cannot soak"),
        ("tool: vllm", {"rest": "faults: [{action: kill, after: 1}]"}, "cannot pause"),
        ("tool: vllm, flags: --port 1", {}, "the run sets this flag"),
        ("tool: vllm, flags: {num_prompts: 1}", {}, "Move it there"),
        ("tool: vllm, flags: {header: Authorization=x}", {}, "process list"),
        ("command: 'x --args a=1,api_key=abc'", {}, "process list"),
        ("command: 'x {{ base_ur }}'", {}, "Did you mean `base_url`?"),
        ("goodput: 'itl:5'", {}, "unknown key `itl`"),
        ("dataset-name: custom", {}, "Add `dataset-path`"),
        ("dataset-name: custom, dataset-path: gone", {}, "gone cannot be read"),
        (CUSTOM, {"prompts": b'{"prompt": "a"}\n\n{"prompt"'}, "p.jsonl:3: this is not JSON"),
        (CUSTOM, {"prompts": b'{"prompt": "a"}\n\xe9'}, "p.jsonl:2: this is not UTF-8"),
        (CUSTOM, {"prompts": b'{"text": "a"}'}, "p.jsonl:1: there is no text"),
        (CUSTOM + ", custom-output-len: -1", {}, "p.jsonl:1: `output_tokens`"),
        (SHAREGPT, {"prompts": conversations(["a"])}, "holds no conversation"),
        (SHAREGPT, {"prompts": conversations(["a", "b"], ["a", 1])}, "entry 2"),
    ],
)
def test_bad_settings_are_refused_with_their_place(cell, bench, more, words):
    with pytest.raises(InputError, match=r"p\.yaml:[45]: ") as caught:
        cell(bench, **more)
    assert words in str(caught.value)


def test_vllm_gets_the_same_flags_and_a_seed_for_each_bench(cell):
    one = cell("tool: vllm, input-len: 7, goodput: {ttft: 50}, flags: --logprobs 2", rest="serve: {api-key: sesame}")
    line = shlex.join(tool_argv(one, "first"))
    for words in ("--model a/b", "--random-input-len 7", "--goodput ttft:50.0", "--logprobs 2", "--request-rate inf"):
        assert words in line
    assert "sesame" not in line
    assert tool_argv(one, "first") != tool_argv(one, "second")


def test_a_changed_file_is_a_changed_cell(cell):
    assert cell(CUSTOM).values["bench"] != cell(CUSTOM, b'{"prompt": "bb"}').values["bench"]


@pytest.mark.parametrize(("key", "length"), [("output-len", 9), ("random-output-len", 256)])
def test_only_output_len_holds_for_every_data_set(cell, key, length):
    assert cell(f"{CUSTOM}, {key}: 9").settings.bench.custom_output_len == length


@pytest.fixture
def sent(bench, scripted, tmp_path):
    def run(cell):
        name, text = dataset_file(cell.settings.bench)
        (tmp_path / name).write_text(text)
        scripted.routes["/v1/completions"] = lambda body: GOOD
        bench(scripted.port, **cell.values["bench"], dataset_file=str(tmp_path / name))
        return [(body["prompt"], body["max_tokens"]) for body in scripted.bodies]

    return run


def test_custom_prompts_are_drawn_as_upstream_draws_them(cell, sent):
    rows = [(f"line\u2028{n}", n) for n in range(1, 5)]
    lines = [json.dumps({"prompt": text, "output_tokens": n}, ensure_ascii=False) for text, n in rows]
    bench = f"{CUSTOM}, custom-output-len: -1, num-prompts: 6, max-concurrency: 1, seed: 3"
    requests = sent(cell(bench, "\r\n".join(lines).encode("utf-8-sig")))

    random.Random(3).shuffle(rows)
    assert requests[:4] == rows
    assert len(requests) == 6


def test_sharegpt_drops_what_upstream_drops(cell, sent):
    four, five = "a b c d", "a b c d e"
    file = conversations(["a", five], [four, "a"], ["a " * 1025, five], [four, "a " * 2045], [four], [four, five])
    assert sent(cell(f"{SHAREGPT}, num-prompts: 2", file)) == [(four, 5)] * 2


@pytest.mark.parametrize(("limits", "share"), [({"ttft": 60_000, "tpot": None}, 1), ({"ttft": 60_000, "e2el": 0}, 0)])
def test_goodput_counts_requests_that_meet_every_limit(bench, scripted, limits, share):
    scripted.routes["/v1/completions"] = lambda body: GOOD
    summary = bench(scripted.port, goodput=limits).summary
    assert summary["request_goodput"] == share * summary["request_throughput"]


@pytest.mark.slow
def test_prompts_reach_the_server_and_not_the_run_folder(user):
    (user.folder / "p.jsonl").write_text('{"prompt": "a confidential question"}\n')
    bench = {"dataset-name": "custom", "dataset-path": "p.jsonl", "custom-output-len": 5}
    plain, templated = user.matrix(user.playbook(bench=bench, matrix={"bench.skip-chat-template": [True, False]}))

    assert plain["metrics"]["total_output_tokens"] == 4 * 5
    assert templated["metrics"]["total_input_tokens"] > plain["metrics"]["total_input_tokens"]
    assert not [
        path for path in user.folder.glob("run/**/*.*") if path.is_file() and "confidential" in path.read_text()
    ]
