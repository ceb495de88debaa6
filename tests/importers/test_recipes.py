import os
import tarfile
import tempfile
from pathlib import Path

import pytest

from orchestrator.errors import InputError
from tests.imaging.source.sdists import sdist_files

FIRST = """
recipe_version: "1"
name: x
container: vllm-node
mods: [mods/fix]
build_args: [--apply-vllm-pr, "40923", --tf5]
defaults: {port: 8000, tensor_parallel: 2}
env: {A: 1}
command: |
  vllm serve o/m --port {port} -tp {tensor_parallel} \\
    --speculative-config '{{"method":"mtp","a":{{"b":1}}}}'
"""
VLLM = """
meta: {hardware: {mi300x: verified, b200: verified}}
model: {model_id: o/m, base_args: [--block-size, "256"], base_env: {A: "1"}}
features: {tools: {args: [--enable-auto-tool-choice]}, draft: {args: [--drafts]}}
opt_in_features: [draft]
variants: {default: {vram_minimum_gb: 500}}
compatible_strategies: [single_node_tep]
hardware_overrides: {blackwell: {extra_args: [--block-size, "64"]}, amd: {extra_env: {B: "1"}}}
"""


def test_spark_vllm_docker(imported):
    result = imported(FIRST, "r.yaml")
    assert result.playbook["serve"] == {"speculative-config": {"method": "mtp", "a": {"b": 1}}}
    assert result.playbook["image"] == {"ref": "main", "prs": [40923]}
    assert (result.env, len(result.topology["nodes"])) == ({"A": "1"}, 2)
    assert "not run: mods" in result.everything


def test_sparkrun_with_and_without_a_command(imported):
    start = "model: o/m\nruntime: vllm-ray\ncontainer: a/b\nmin_nodes: 2\ndefaults: {tensor_parallel: 2, n_1: 3}\n"
    bare = imported(start)
    assert (bare.model, bare.tp, bare.nodes, bare.topology["launcher"]) == ("o/m", 2, 2, "ray")
    written = imported(start + """command: vllm serve {model} -cc '{"a":{"b":{n_1}}}'""")
    assert written.playbook["serve"] == {"compilation-config": {"a": {"b": 3}}}


@pytest.mark.parametrize("text", [VLLM, f"```yaml{VLLM}```", f"My recipe:\n```{VLLM}```\nIt fails."], ids="abc")
def test_vllm_recipe(imported, text):
    result = imported(text)
    assert result.playbook["serve"] == {"block-size": 64, "enable-auto-tool-choice": True}
    assert (result.tp, result.expert_parallel, result.env) == (4, True, {"A": "1"})


def test_config(imported):
    result = imported("model: o/m\ntensor_parallel_size: 2\nport: 1\nenable-prefix-caching: false\n")
    assert result.argv.endswith("--tensor-parallel-size 2 --no-enable-prefix-caching")


@pytest.mark.parametrize("form", ["[{}, {}]", '{{"a": {}, "b": {}}}'])
def test_each_sweep_entry_is_a_cell(imported, form):
    result = imported(form.format('{"_benchmark_name": "x", "tensor_parallel_size": 4}', '{"num_prompts": 8}'))
    assert [cell["axes"] for cell in result.cells] == [{"parallelism.tp": 4}, {"bench.num-prompts": 8}]
    assert not any(cell["reason"] for cell in result.cells)


@pytest.mark.parametrize(
    ("text", "problem"),
    [("container: x\nruntime: llama-cpp\n", "neither vLLM nor SGLang"), ("container: [x\n", r"r.yaml:\d: not valid")],
)
def test_a_refused_recipe_says_why(imported, text, problem):
    with pytest.raises(InputError, match=problem):
        imported(text, "r.yaml")


@pytest.mark.slow
def test_the_recipes_in_vllms_sdist(imported):
    sdist_files("0.33.0", [])
    planned, refused = [], {}
    with tarfile.open(Path(tempfile.gettempdir(), f"orchestrator-sdists-{os.getuid()}", "vllm-0.33.0.tar.gz")) as tar:
        for member in tar:
            if member.name.startswith("vllm-0.33.0/recipes/models/") and member.name.endswith(".yaml"):
                try:
                    planned.append(imported(tar.extractfile(member).read(), member.name))
                except InputError as error:
                    refused[member.name] = str(error)
    print(f"{len(planned)} planned, {len(refused)} refused: {refused}")
    assert len(planned) + len(refused) == 188
    assert len(planned) >= 0.9 * 188, refused
    assert all(one.kind == "vLLM recipe" and one.model in one.argv for one in planned)
