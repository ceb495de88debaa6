"""`weights`, `layout` and `model-memory`, on models written here."""

import json
import venv
from dataclasses import replace
from types import SimpleNamespace

import pytest

from orchestrator.doctor.inside import image_fit, memory, weights
from orchestrator.doctor.inside.models import layout
from orchestrator.doctor.inside.shape import read_shape
from orchestrator.doctor.places import roles_of
from orchestrator.engines import load_playbook
from orchestrator.imaging.fit import Fit
from orchestrator.node.checks.models import answer
from orchestrator.plan.cells import expand
from tests.doctor.inside.cluster import brief, examine, line_of, started
from tests.doctor.inside.model import LLAMA, SHARDS, write_model

GIB = 1 << 30
MOE = LLAMA | {"num_experts": 12}


@pytest.fixture(autouse=True)
def _own_home(user, monkeypatch):
    monkeypatch.setenv("ORCHESTRATOR_HOME", user.env["ORCHESTRATOR_HOME"])
    monkeypatch.setenv("HF_HOME", str(user.folder / "hf"))
    for name in ("HF_TOKEN", "HF_HUB_OFFLINE", "HF_HUB_CACHE"):
        monkeypatch.delenv(name, raising=False)
    yield
    for shard in user.folder.glob("*/*.safetensors"):  # Sparse, but huge to whatever copies the folder.
        shard.unlink()


def planned(user, sizes, serve=None, gpus=32, **more):
    user.topology(nodes={"a": {}}, gpus={"model": "B200", "per_node": gpus})
    name = user.write("play.yaml", topology="pair.yaml", model="/m", parallelism=sizes, serve=serve or {}, **more)
    playbook = load_playbook(str(user.folder / name))
    return roles_of(playbook, expand(playbook))


def look(name, **env):
    return answer([{"name": str(name), "revision": None, "env": env}])["models"][0]


@pytest.mark.slow
def test_mistakes_of_several_cells_are_found_together_at_their_lines(user):
    good = str(write_model(user.folder / "good", LLAMA | {"num_attention_heads": 9, "num_key_value_heads": 3}))
    huge = str(write_model(user.folder / "huge", shard_bytes=4096 * GIB))
    with started(user, user.topology(parallelism={"tp": 2})) as cluster:
        assert examine(user, cluster, model=good, parallelism={"tp": 1}) == []
        matrix = {"model": [good, huge], "serve.max-num-seqs": [1, 2]}
        found = examine(user, cluster, matrix=matrix)
        assert examine(user, cluster, {"flags", "layout", "model-memory"}, matrix=matrix) == []
    assert brief(found) == [
        ("layout", "error", line_of(user, "pair.yaml", "tp: 2")),
        ("model-memory", "error", line_of(user, "play.yaml", huge)),
    ]
    assert "Use a tp of 1, 3, 9" in found[0].remedy and "take 8192.0 GiB" in found[1].fact


def test_a_custom_engine_is_left_alone(user):
    with started(user, user.topology()) as cluster:
        assert examine(user, cluster, (), engine="custom", command="serve", model="/nowhere") == []


def test_a_hub_model_is_looked_for_in_each_nodes_own_cache(user):
    repository = user.folder / "a/models--org--model"
    write_model(repository / "snapshots/abc")
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("abc")
    nodes = {name: {"env": {"HF_HUB_CACHE": str(user.folder / name)}} for name in "ab"}
    with started(user, user.topology(nodes=nodes, parallelism={"tp": 2})) as cluster:
        (online,) = examine(user, cluster, model="org/model")
        (offline,) = examine(user, cluster, model="org/model", env={"HF_HUB_OFFLINE": "1"})
    assert brief([online, offline]) == [("weights", "warning", "b"), ("weights", "error", "b")]
    assert "export HF_TOKEN" in online.remedy


@pytest.mark.parametrize(
    ("name", "damage", "expected"),
    [
        (SHARDS[1], None, f"{SHARDS[1]} of m is missing"),
        (SHARDS[1], lambda data: b"", "is empty"),
        (SHARDS[0], lambda data: data[:-1], "is cut short"),
        (SHARDS[0], lambda data: b"version https://git-lfs.github.com/spec/v1\n", "is a Git LFS pointer"),
        ("config.json", None, "config.json of m is missing"),
        ("config.json", lambda data: data[:9], "is not valid JSON"),
        ("model.safetensors.index.json", lambda data: b"[]", "is not an index"),
    ],
)
def test_a_damaged_copy(tmp_path, name, damage, expected):
    path = write_model(tmp_path / "b") / name
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    copies = {"a": look(write_model(tmp_path / "a")), "b": look(tmp_path / "b")}
    (found,) = weights.judge("m", copies, {}, True, True)
    assert brief([found]) == [("weights", "error", "b")] and expected in found.fact
    assert len(list(weights.judge("m", copies, {"load-format": "dummy"}, True, True))) == (name == "config.json")


def test_shards_are_counted_without_an_index_and_compared_between_nodes(tmp_path):
    copies = {"a": look(write_model(tmp_path / "a")), "b": look(write_model(tmp_path / "b", shard_bytes=32))}
    assert ["differ from those on a" in one.fact for one in weights.judge("m", copies, {}, True, True)] == [True]
    for name in (SHARDS[0], "model.safetensors.index.json"):
        (tmp_path / "a" / name).unlink()
    assert weights.flaws(look(tmp_path / "a")) == {"missing": [SHARDS[0]]}


@pytest.mark.parametrize(
    ("config", "sizes", "serve", "severity", "expected"),
    [
        (LLAMA, {"tp": 8, "pp": 4, "dcp": 2}, {}, None, ""),
        (LLAMA, {"tp": 5}, {}, "error", "24 attention heads"),
        (LLAMA, {"tp": 6}, {}, "error", "4 KV heads"),
        (LLAMA, {"tp": 5}, {"hf-overrides": {"num_attention_heads": 20, "num_key_value_heads": 5}}, None, ""),
        (
            {"text_config": LLAMA},
            {"pp": 4},
            {"hf-overrides": {"text_config": {"num_hidden_layers": 2}}},
            "error",
            "2 l",
        ),
        ({"n_head": 12, "n_layer": 6}, {"tp": 8}, {}, "error", "12 attention heads"),
        ({"n_head": 12, "n_layer": 6}, {"pp": 8}, {}, "error", "6 layers"),
        ({"text_config": {}}, {"tp": 2}, {}, "not_checked", "does not state"),
        (LLAMA, {"tp": 4, "dcp": 2}, {}, "error", "needs a tp of 8"),
        (LLAMA | {"kv_lora_rank": 512}, {"tp": 6, "dcp": 3}, {}, None, ""),
        (LLAMA, {"dp": 2, "expert_parallel": True}, {}, "error", "has no experts"),
        (MOE, {"tp": 2, "dp": 2, "expert_parallel": True}, {}, None, ""),
        (MOE, {"dp": 8, "expert_parallel": True}, {}, "warning", "12 experts"),
        (MOE, {"dp": 8, "expert_parallel": True}, {"enable-eplb": True}, "error", "12 experts"),
        (
            MOE,
            {"dp": 8, "expert_parallel": True},
            {"enable-eplb": True, "eplb-config": {"num_redundant_experts": 4}},
            None,
            "",
        ),
    ],
    ids=lambda value: json.dumps(value)[:24],
)
def test_layout(user, config, sizes, serve, severity, expected):
    (role,) = planned(user, sizes, serve)
    found = layout(role, read_shape(config, serve.get("hf-overrides")))
    assert [(one.severity, expected in one.fact) for one in found] == ([(severity, True)] if severity else [])


@pytest.mark.parametrize(
    ("tensor", "kind", "sizes", "serve", "gib"),
    [
        ("mlp.up", "BF16", {"tp": 2, "pp": 2, "dp": 2}, {}, 2),
        ("mlp.experts.0.up", "F8_E4M3", {"dp": 8}, {}, 1),
        ("mlp.up", "F32", {}, {}, 4),
        ("mlp.up", "BF16", {}, {"dtype": "float32"}, 16),
        ("mlp.up", "BF16", {}, {"quantization": "fp8", "cpu-offload-gb": 1}, 3),
        ("mlp.up", "BF16", {}, {"hf-overrides": {"num_hidden_layers": 2}}, 2),
    ],
)
def test_a_ranks_share_of_8_gib(user, tensor, kind, sizes, serve, gib):
    (role,) = planned(user, sizes, serve)
    copy = look(write_model(user.folder / "m", shard_bytes=4 * GIB, tensor=tensor, kind=kind))
    assert memory.bytes_per_rank(role.cell, read_shape(LLAMA, serve.get("hf-overrides")), copy) == gib * GIB


@pytest.mark.parametrize(
    ("gpu_mib", "utilization", "expected"),
    [(None, 0.9, []), (None, 0.85, ["warning"]), (None, 0.78, ["error"]), (81920, 0.99, ["error"])],
)
def test_100_gib_against_the_budget_of_a_gpu_or_of_unified_memory(user, gpu_mib, utilization, expected):
    (role,) = planned(user, {}, {"gpu-memory-utilization": utilization})
    copies = {"a": look(write_model(user.folder / "m", shard_bytes=50 * GIB))}
    host = SimpleNamespace(gpus=[SimpleNamespace(index=0, uuid="", memory_mib=gpu_mib)], memory={"MemTotal": 120 * GIB})
    found = list(memory.judge([(role, read_shape(LLAMA), copies)], {"a": host}, {"a": ["0"]}))
    assert [one.severity for one in found] == expected
    assert all(("Raise gpu-memory-utilization" in one.remedy) == (gpu_mib is None) for one in found)


def test_the_fit_of_an_image_becomes_a_finding():
    fit = Fit("does_not_fit", ["vllm/_C.so has no code for GB10 (12.1), only sm_90. Use an image built for 12.1."])
    (found,) = image_fit.judge("a", fit)
    assert (found.severity, found.remedy) == ("error", "Use an image built for 12.1")
    assert brief(image_fit.judge("a", replace(fit, verdict="unknown"))) == [("image-fit", "not_checked", "a")]
    assert image_fit.judge("a", replace(fit, verdict="fits")) == []


EP = {"expert_parallel": True}


@pytest.mark.parametrize(
    ("config", "sizes", "serve", "severity", "expected"),
    [
        (LLAMA, {"tp": 5}, {}, "error", "24 attention heads"),
        (MOE, {"tp": 4, "dp": 3} | EP, {}, None, ""),
        (MOE, {"dp": 8} | EP, {}, "error", "size 8 does not divide the 12 experts"),
        (MOE, {"dp": 8} | EP, {"ep-num-redundant-experts": 4}, None, ""),
        (MOE, {"tp": 4, "dp": 2} | EP, {"enable-dp-attention": False}, None, ""),
        (MOE, {"tp": 8}, {"moe-a2a-backend": "deepep"}, "error", "12 experts"),
        (MOE, {"tp": 8}, {"ep-size": 4}, None, ""),
        (MOE, {"tp": 8}, {"ep-size": 3}, "error", "ep-size 3 does not divide"),
        (LLAMA, {"tp": 2} | EP, {}, "warning", "has no experts"),
        (LLAMA, {"dp": 2}, {"enable-dp-attention": True}, "warning", "attention DP"),
    ],
)
def test_sglangs_layout(user, config, sizes, serve, severity, expected):
    found = layout(*planned(user, sizes, serve, engine="sglang"), read_shape(config))
    assert [(one.severity, expected in one.fact) for one in found] == ([(severity, True)] if severity else [])


def test_sglang_spreads_experts_over_attention_dp_but_not_over_whole_replicas(user):
    copy = look(write_model(user.folder / "m", shard_bytes=4 * GIB, tensor="mlp.experts.0.up"))
    cells = [planned(user, {"dp": 4} | more, engine="sglang")[0].cell for more in ({}, EP)]
    assert [memory.bytes_per_rank(cell, read_shape(MOE), copy) for cell in cells] == [8 * GIB, 2 * GIB]


def test_roles_on_one_host_share_its_memory(user):
    user.topology()
    name = user.write("play.yaml", topology="pair.yaml", model="/m", roles={"prefill": {}, "decode": {"replicas": 2}})
    playbook = load_playbook(str(user.folder / name))
    copy = look(write_model(user.folder / "m", shard_bytes=4 * GIB))
    models = [(one, read_shape(LLAMA), dict.fromkeys(one.nodes, copy)) for one in roles_of(playbook, expand(playbook))]
    hosts = dict.fromkeys("ab", SimpleNamespace(gpus=[], memory={"MemAvailable": 20 * GIB}))
    found = list(memory.judge(models, hosts, {"a": [], "b": []}))
    assert found and all(one.severity == "error" and "take 24.0 GiB" in one.fact for one in found)


@pytest.mark.slow
def test_each_role_is_checked_with_its_own_model_sizes_and_nodes(user):
    good, gone = str(write_model(user.folder / "good")), str(user.folder / "gone")
    overrides = {"json-model-override-args": {"num_attention_heads": 9}}
    with started(user, user.topology()) as cluster:
        lacking = examine(user, cluster, engine="sglang", model=good, roles={"prefill": {}, "decode": {"model": gone}})
        roles = {"prefill": {}, "decode": {"parallelism": {"tp": 2}, "serve": overrides}}
        (uneven,) = examine(user, cluster, engine="sglang", model=good, roles=roles)
    assert [one.place for one in lacking if one.severity == "error"] == ["b"]
    assert brief([uneven]) == [("layout", "error", line_of(user, "play.yaml", "tp: 2"))]
    assert uneven.fact.startswith("decode: tp 2 does not divide the 9 attention heads")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("engine", "lacking"),
    [("vllm", ["vLLM", "nixl", "vllm-router"]), ("sglang", ["SGLang", "mooncake-transfer-engine", "sglang-router"])],
)
def test_an_environment_without_the_engine_its_connector_and_its_router(user, engine, lacking):
    venv.create(user.folder / "bare", symlinks=True)
    skip, roles = ("weights", "layout", "model-memory"), {"prefill": {}, "decode": {}}
    with started(user, user.topology(image={"python": "./bare", "tools": False})) as cluster:
        found = examine(user, cluster, skip, engine=engine, model="/m", roles=roles)
    assert brief(found) == [("flags", "error", "a")] * 3
    assert all(name in one.remedy for name, one in zip(lacking, found, strict=True))
