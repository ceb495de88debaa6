"""Every error has its file, its line and a remedy, and a file's errors come together."""

import time

import pytest

from orchestrator.engines import load_playbook
from orchestrator.errors import InputError
from orchestrator.spec.topology import load_topology
from tests.support.planning import BASE, problems, write

CUSTOM = "engine: custom\ncommand: "


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("sevre: {}", 4, "unknown key `sevre`. Did you mean `serve`?"),
        ("matirx: {}", 4, "Did you mean `matrix`?"),
        ("bench:\n  seed: 1\n  num-promts: 3", 6, "`num-promts` in bench. Did you mean `num-prompts`?"),
        ("image:\n  verison: 1", 5, "Did you mean `version`?"),
        ("matrix:\n  bnech.seed: [1]", 5, "Did you mean `bench.seed`?"),
        ("matrix:\n  bench.sed: [1, 2]", 5, "Did you mean `seed`?"),
        ("matrix:\n  exclude:\n    - {bench.sed: 1}", 6, "Did you mean `seed`?"),
        ("expect:\n  - when: {parallelism.tpp: 1}", 5, "Did you mean `tp`?"),
        ("expect:\n  - outcome: hnag", 5, "Did you mean `hang`?"),
        ("expect:\n  - outcome: inconclusive", 5, "cannot be expected"),
        ("expect:\n  - pattern: (", 5, "not a regular expression"),
        ("model: c/d", 4, "duplicate key `model`, first on line 3"),
        ("serve:\n  a: 1\n  a: 2", 6, "duplicate key `a`, first on line 5"),
        ("serve:\n  max-num-seqs: 1\n  max_num_seqs: 2", 6, "duplicate key"),
        ("serve: {tp: 2}\nparallelism: {tp: 4}", 5, "parallelism.tp is already set at p.yaml:4"),
        ("serve: {model: A/B}", 4, "model is already set at p.yaml:3"),
        ("matrix:\n  serve.tp: [1]\n  parallelism.tp: [2]", 6, "set the same"),
        ("matrix:\n  bench.seed:\n    - 1\n    - x", 7, "It must be a whole number"),
        ("matrix: {bench.seed: []}", 4, "has no values"),
        ("matrix: {topology: [local, locla]}", 4, "Did you mean `local`?"),
        ("matrix: {bench.seed: [1], exclude: [{bench.seed: 1}]}", 4, "every cell is excluded"),
        ("bench: {input-len: x}", 4, "bench.random-input-len is `x`"),
        ("bench: {extra-body: '{x'}", 4, "extra-body is not valid JSON"),
        ("timeouts: {stall: soon}", 4, "not a positive duration"),
        ("parallelism: {tp: 16}", 4, "tp 16 needs 16 GPUs, but h100x8-tp has 8. Lower tp or add nodes."),
        ("parallelism: {dcp: 3}", 4, "dcp 3 does not divide tp 8"),
        ("serve: {port: 70000}", 4, "is no port"),
        ("serve:\n  moe-backend:", 5, "moe-backend has no value"),
        ("serve: {pcp: [1]}", 4, "whole number"),
        ("serve: {api-key: [a, b]}", 4, "Give one"),
        ("serve: --node-rank 1", 4, "differs between nodes"),
        ("serve: --config x.yaml", 4, "Move the file's keys"),
        ("serve: --a 'b", 4, "Check the quotes"),
        ("serve: --a 1 > log 2>&1", 4, "`>` needs a shell"),
        ("serve: --a 1 | tee log", 4, "`|` needs a shell"),
        ("serve: --a $HOME/x", 4, "`$HOME` needs a shell"),
        ('serve: --a "${N}"', 4, "`${N}` needs a shell"),
        ("serve: VLLM_X=1 vllm serve a/b", 4, "Move it under `env`"),
        ("serve: docker run --gpus all", 4, "Start at `vllm serve`"),
        ("serve: --a \u2013b", 4, "typographic dash"),
        ('serve: {a: ["\\0"]}', 4, "NUL"),
        ("serve:\n\ta: 1", 5, "tab"),
        ("serve: {a: \u201cb\u201d}", 4, "curly quotes"),
        ("serve: !!python/object:os.system {}\nx: !env y", 5, "tag"),
        ("---\na: 1", 4, "second YAML document"),
        ("command: x", 4, "Add `engine: custom`"),
        (CUSTOM + "x {{ prot }}", 5, "Did you mean `port`?"),
        (CUSTOM + "x {{ port }", 5, "never closed"),
        (CUSTOM + "x {{ {}.pop(1) }}", 5, "cannot be evaluated"),
        (CUSTOM + "cd x && y", 5, "needs a shell"),
    ],
)
def test_one_mistake_is_one_error(tmp_path, text, line, words):
    (problem,) = problems(tmp_path, text)
    assert problem.startswith(f"p.yaml:{line}: ")
    assert words in problem


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        (
            BASE + "sevre: {}\nbench: {seed: x}\nenv: {A: 1, A: 2}\ntimeouts: {stall: 0}\nexpect: [{x: 1}]",
            [4, 5, 6, 7, 8],
        ),
        (BASE + "serve: {cc: {a: 1}, cc.a.b: 2}\nbench: {x: 1}", [4, 5]),
        (BASE + "bench: {seed: x}\nmatrix: {serve.a: [1, 2, 3], serve.b: [1, 2]}", [4]),
        ("version: 1\ntopology: nowhere\nmodel: a/b\nbench: {x: 1}", [2, 4]),
        ("version: 1\ntopolgy: local\nmodel: a/b", [2]),
        ("topology: local\nverison: 1\nmodel: a/b", [2]),
        ("version: 1\ntopology: local\nserve: vllm serve a/b --a 'b", [3]),
        ("version: 2\nanything: 1", [1]),
    ],
)
def test_all_errors_and_no_others(tmp_path, text, lines):
    assert [int(problem.split(":")[1]) for problem in problems(tmp_path, text, base="")] == lines


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("nodse: {a: {}}", 2, "Did you mean `nodes`?"),
        ("nodes: {}", 2, "there is no node"),
        ("nodes:\n  a: {shh: x}", 3, "Did you mean `ssh`?"),
        ("nodes:\n  a: {}\n  a: {}", 4, "duplicate key"),
        ("nodes: {a: {}}\nfabric: rocee", 3, "Did you mean `roce`?"),
        ("nodes: {a: {}}\ngpus:\n  model: x\n  per-node: 1\n  per_node: 2", 6, "duplicate key"),
        ("nodes:\n  a: {gpus: 1}", 3, "names no GPU model"),
        ("gpus: {model: x}\nnodes:\n  a: {gpus: [0]}\n  b: {gpus: [0]}", 5, "both take GPU 0"),
        ("nodes:\n  a: {address: 192.0.2.1}\n  b: {address: 192.0.2.1}", 4, "has the address of a"),
    ],
)
def test_topology_errors(tmp_path, text, line, words):
    path = write(tmp_path, "version: 1\n" + text)
    with pytest.raises(InputError) as caught:
        load_topology(path)
    (problem,) = caught.value.problems
    assert problem.startswith(f"{path}:{line}: ")
    assert words in problem


def test_the_wrong_kind_of_file():
    with pytest.raises(InputError, match="this is a topology"):
        load_playbook(str(load_topology("local").document.path))
    with pytest.raises(InputError, match="this is a playbook"):
        load_topology(str(load_playbook("quickstart").document.path))


LIMITS = {
    "size": ("#" * (1 << 20), "1 MiB"),
    "depth": ("x: " + "[" * 40 + "]" * 40, "limit of 32"),
    "unclosed-depth": ("x: " + "[" * 5000, "nest"),
    "json-depth": ("serve: {cc: '" + '{"a":' * 600 + "1" + "}" * 600 + "'}", "limit of 32"),
    "key-depth": ("serve: --cc" + ".a" * 2000 + " 1", "limit of 32"),
    "aliases": ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12)), "100,000"),
    "cycle": ("a: &a [*a]", "names no earlier"),
    "cells": ("matrix:\n" + "".join(f"  serve.f{n}: [1, 2]\n" for n in range(30)), "limit of 10,000"),
}


@pytest.mark.parametrize("name", LIMITS)
def test_limits_are_named_and_quick(tmp_path, name):
    text, words = LIMITS[name]
    began = time.process_time()
    (problem,) = problems(tmp_path, text)
    assert words in problem
    assert time.process_time() - began < 1
