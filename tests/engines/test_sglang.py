"""From a playbook to SGLang's commands."""

import shlex

import pytest

from tests.support.planning import cells, plan, problems

ONE = "version: 1\ntopology: h100x8-tp\nmodel: a/b\nengine: sglang\n"
TWO = ONE.replace("h100x8-tp", "b200x16-dp-ep")
_START = "sglang serve --model-path a/b --host 127.0.0.1 --port 8000 "


def commands(folder, text, base=ONE):
    return [shlex.join(argv) for node in plan(folder, text, base)["cells"][0]["nodes"] for argv in node["commands"]]


def flags(folder, text, base=ONE):
    return commands(folder, text, base)[0].removeprefix(_START).replace(" --enable-metrics", "")


@pytest.mark.parametrize(
    ("text", "planned"),
    [
        ("", "--tp-size 8"),
        ("parallelism: {tp: 2, pp: 2}", "--tp-size 2 --pp-size 2"),
        ("parallelism: {tp: 2, dp: 4}", "--tp-size 2 --dp-size 4"),
        (
            "parallelism: {tp: 2, dp: 4, expert_parallel: true}",
            "--tp-size 8 --attn-dp-size 4 --ep-size 8 --dist-init-addr 127.0.0.11:29501",
        ),
        (
            "parallelism: {tp: 2, dp: 2}\nserve: {enable-dp-attention: true}",
            "--tp-size 4 --attn-dp-size 2 --dist-init-addr 127.0.0.11:29501",
        ),
        ("serve: {disable-radix-cache: false, trust_remote_code: true}", "--tp-size 8 --trust-remote-code"),
        (
            "serve: {max-model-len: 9, max-num-seqs: 4, enable-prefix-caching: false, enforce-eager: true}",
            "--tp-size 8 --context-length 9 --max-running-requests 4 --disable-radix-cache "
            "--disable-decode-cuda-graph --disable-prefill-cuda-graph",
        ),
        ("serve: {context-length: 5}\nmatrix: {serve.max-model-len: [9]}", "--tp-size 8 --context-length 9"),
    ],
)
def test_layouts_and_flags(tmp_path, text, planned):
    assert flags(tmp_path, text) == planned


@pytest.mark.parametrize(
    ("pasted", "sizes", "planned"),
    [
        ("sglang serve a/b --tp 4", (4, 1, False), "--tp-size 4"),
        ("python3 -m sglang.launch_server --model-path a/b --tensor-parallel-size=2", (2, 1, False), "--tp-size 2"),
        ("sglang serve a/b --tp 4 --dp 2 --ep 4", (4, 2, True), "--tp-size 4 --dp-size 2 --ep-size 4"),
        ("sglang serve a/b --tp 8 --ep-size 2", (8, 1, True), "--tp-size 8 --ep-size 2"),
        ("sglang serve a/b --tp 8 --dp 4 --enable-dp-attention", (2, 4, False), "--tp-size 8 --attn-dp-size 4"),
        (
            "sglang serve a/b --attn-dp-size 8 --tp-size 8 --ep 8",
            (1, 8, True),
            "--tp-size 8 --attn-dp-size 8 --ep-size 8",
        ),
    ],
)
def test_a_pasted_command_keeps_its_meaning(tmp_path, pasted, sizes, planned):
    (cell,) = cells(tmp_path, f"serve: {pasted}", ONE)
    found = cell.topology.parallelism
    assert (found.tp, found.dp, found.expert_parallel) == sizes
    assert flags(tmp_path, f"serve: {pasted}").partition(" --dist-init-addr")[0] == planned


def test_every_node_runs_the_same_command_with_its_own_rank_and_no_ray(tmp_path):
    layout = "--tp-size 16 --attn-dp-size 16 --ep-size 16 --nnodes 2 --node-rank {} "
    layout += "--dist-init-addr '<b200-a.address>:29501'"
    assert commands(tmp_path, "launcher: ray", TWO) == [f"{_START}{layout.format(n)} --enable-metrics" for n in (0, 1)]


def test_an_older_release_gets_the_flags_that_it_has(tmp_path):
    text = "image: {version: 0.5.10}\nparallelism: {tp: 1, dp: 8, expert_parallel: true}\nserve: {enforce-eager: true}"
    (command,) = commands(tmp_path, text)
    assert command.startswith("python3 -m sglang.launch_server ") and " --disable-cuda-graph" in command
    assert " --tp-size 8 --dp-size 8 --ep-size 8 --enable-dp-attention " in command


@pytest.mark.parametrize(
    ("text", "base", "said"),
    [
        ("serve: --nnodes 2", ONE, "p.yaml:5: serve: --nnodes differs between nodes"),
        ("serve: {tp: many}", ONE, "--tp-size shapes the layout"),
        ("serve: --tp 8 --dp 3 --enable-dp-attention", ONE, "attention DP 3 does not divide --tp-size 8"),
        ("serve: {tp: 2}\nparallelism: {dp: 4}", ONE, "--tp-size beside `parallelism.dp` has two meanings"),
        ("serve: sglang serve a/b --dp 16", TWO, "SGLang keeps whole replicas on one node"),
        ("serve: vllm serve a/b", ONE, "`vllm serve` is not `sglang serve`"),
        ("serve: {api-key: Zq8wLm4Tx9aa}", ONE, "would show in the host's process list"),
        ("command: x", ONE, "does not run `command`"),
    ],
)
def test_refusals(tmp_path, text, base, said):
    (problem,) = problems(tmp_path, text, base)
    assert said in problem and "Zq8w" not in problem


BOTH = ONE.replace("engine: sglang", "matrix: {engine: [vllm, sglang]}")


def test_engine_as_an_axis_gives_each_its_own_image_and_flags_and_the_same_load(tmp_path):
    own = "engines:\n  sglang: {serve: {attention-backend: triton, tp: 4}}\n  vllm: {env: {A: b}}"
    planned = plan(tmp_path, f"serve: {{max-model-len: 9}}\n{own}", BOTH)
    vllm, sglang = planned["cells"]

    assert [image["name"] for image in planned["images"]] == ["0.33.0", "1.0.1"]
    assert vllm["bench"] == sglang["bench"]
    assert shlex.join(vllm["nodes"][0]["commands"][-1]).endswith("--max-model-len 9")
    assert shlex.join(sglang["nodes"][0]["commands"][-1]) == (
        f"{_START}--tp-size 4 --enable-metrics --context-length 9 --attention-backend triton"
    )
    assert [cell["nodes"][0]["env"].get("A") for cell in (vllm, sglang)] == ["b", None]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("image: {version: 0.33.0}", "0.33.0 cannot be both engines"),
        ("serve: {tp-size: 2}", "only SGLang reads --tp-size as a size"),
        ("engines: {sglan: {}}", "Did you mean `sglang`?"),
        ("engines: {sglang: {modle: x}}", "unknown key `modle`"),
    ],
)
def test_refusals_with_two_engines(tmp_path, text, said):
    assert said in " ".join(problems(tmp_path, text, BOTH))


def test_only_the_first_node_listens_at_the_playbooks_address(tmp_path):
    first, second = commands(tmp_path, "serve: {host: 0.0.0.0, port: 9000}", ONE.replace("h100x8-tp", "local"))
    assert " --host 0.0.0.0 --port 9000 " in first and " --host 127.0.0.12 --port 8001 " in second
