import json
import re
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft7Validator

from orchestrator.spec.schema import playbook_schema, topology_schema

ROOT = Path(__file__).parents[2]
TOPOLOGY, PLAYBOOK = Draft7Validator(topology_schema()), Draft7Validator(playbook_schema())


def problems(text):
    data = {"version": 1} | yaml.safe_load(text)
    return [error.message for error in (TOPOLOGY if "nodes" in data else PLAYBOOK).iter_errors(data)]


def test_shipped_files_and_documented_examples_are_valid():
    texts = [path.read_text() for kind in ("topologies", "playbooks") for path in (ROOT / kind).glob("*.yaml")]
    texts += re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/files.md").read_text(), re.S)
    assert len(texts) > 12
    assert [problem for text in texts for problem in problems(text)] == []


@pytest.mark.parametrize(
    "text",
    [
        "{nodes: {a: host, b: , c: {gpus: 4-7, mounts: '/a:/b:ro'}}, gpus: {model: GB10, per-node: 1}, fabric: RoCE}",
        "{image: {ref: 4d51588, prs: [40923, '#7'], cuda: 13.0, build-args: [A=1]}, env: {A: 1, B: }, secrets: KEY}",
        "{image: a/b:1, serve: --max-model-len 8, bench: vllm bench serve --num-prompts 4, timeouts: {stall: 1h30m}}",
        "bench: {num_prompts: 4, --input-len: 8, request-rate: inf, port: 1, extra-body.a: 1, ignore-eos: 'off'}",
        "{bench.num-prompts: 4, matrix: {parallelism.tp: [1, 2], serve.a.b: [x, null], image.ref: [a], launcher: ray}}",
        "matrix: {include: [{serve.enforce-eager: true}], exclude: {bench.seed: [1, 2]}}",
        "expect: [{when: {serve.a: [1, 2]}, outcome: start-failure, metrics: {a: '<= 5', b: {min: 1}}}]",
    ],
)
def test_shorthands_are_valid(text):
    assert problems(text) == []


@pytest.mark.parametrize(
    "text",
    [
        "{nodes: {a: {shh: a}}}",
        "{nodes: {a: {}}, fabric: rocky}",
        "modle: a",
        "version: 2",
        "bench: {num-promts: 4}",
        "bench: {num_prompts: 0}",
        "timeouts: {stall: soon}",
        "matrix: {bench.num-promts: [1]}",
        "matrix: {parallelism.tp: [1, two]}",
        "matrix: {include: [{sevre.a: 1}]}",
        "expect: [{outcom: hang}]",
        "expect: {when: {lancher: ray}}",
    ],
)
def test_mistakes_are_not(text):
    assert problems(text)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "validator"), [("topology", TOPOLOGY), ("playbook", PLAYBOOK)])
def test_the_command_prints_a_well_formed_schema(user, kind, validator):
    printed = json.loads(user.run("schema", kind).stdout)
    Draft7Validator.check_schema(printed)
    assert printed == validator.schema
