"""From the `serve` section to argv."""

import shlex

import pytest

from tests.support.planning import head_argv


@pytest.mark.parametrize(
    ("serve", "flags"),
    [
        ("{max_model_len: 8, --seed: '1'}", "--max-model-len 8 --seed 1"),
        ("{enforce-eager: yes, enable-lora: off}", "--enforce-eager --no-enable-lora"),
        ("{enforce-eager: , enable-lora: 'false'}", "--enforce-eager --no-enable-lora"),
        ("{no-enable-lora: true, disable-log-stats: false}", "--no-enable-lora"),
        ("{served-model-name: [no, off]}", "--served-model-name no off"),
        ("{revision: 12e4567, a: 0123, b: 1.10}", "--revision 12e4567 --a 0123 --b 1.10"),
        ("{a: -1, b: -x, c: []}", "--a -1 --b=-x"),
        ("{chat-template: '{{ x }}'}", "--chat-template '{{ x }}'"),
        ("{cc: {a: 1}, compilation_config.b: [2, x]}", """--compilation-config '{"a":1,"b":[2,"x"]}'"""),
        (
            "{sc: {revision: 123, use_x: no, mode: off}}",
            """--speculative-config '{"revision":"123","use_x":false,"mode":"off"}'""",
        ),
        (
            """-cc.a=1 --compilation-config '{"b":null}' -cc.c+ x,y""",
            """--compilation-config '{"a":1,"b":null,"c":["x","y"]}'""",
        ),
        ("-O3 -q fp8 --seed 1 --seed=2", "--optimization-level 3 --quantization fp8 --seed 2"),
        ("[--seed 1, --a, b c]", "--seed 1 --a 'b c'"),
        ("|\n  # why\n  $ vllm serve a/b \\\n    --a '$x # |' # it's so\n    --b <s>", "--a '$x # |' --b '<s>'"),
        ("python3 -m vllm.entrypoints.openai.api_server --model a/b --seed 1", "--seed 1"),
        ("-tp 2 -ep --distributed-executor-backend mp", "--tensor-parallel-size 2 --enable-expert-parallel"),
        ("--tensor-parallel 2", "--tensor-parallel-size 2"),
    ],
)
def test_vllm_flags(tmp_path, serve, flags):
    topology = tmp_path / "t.yaml"
    topology.write_text("version: 1\nnodes: {a: {}}\nlauncher: native")
    argv = head_argv(tmp_path, f"serve: {serve}", base="version: 1\ntopology: t\nmodel: a/b\n")
    assert argv == shlex.split(f"vllm serve a/b --host 127.0.0.1 --port 8000 {flags}")


@pytest.mark.parametrize(
    ("text", "argv"),
    [
        ("command: x --port {{ port }}\nserve: {port: 9, tp: 2}", "x --port 9 --tp 2"),
        ("command: x {{ port + 1 }} 'a {{model}}'", "x 8001 'a a/b'"),
        ("command: [x, a b, '{{ rank }}']", "x 'a b' 0"),
        ("command: x\nserve: -c 4 --a_b", "x -c 4 --a_b"),
        ("command: sh -c 'a && b'", "sh -c 'a && b'"),
    ],
)
def test_custom_commands(tmp_path, text, argv):
    assert head_argv(tmp_path, f"engine: custom\n{text}") == shlex.split(argv)
