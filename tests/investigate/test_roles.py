"""Controls and removals for SGLang and for roles: each must be in force where it is meant to be."""

import pytest
import yaml

from orchestrator.engines import load_playbook
from orchestrator.investigate.controls import controls_for, took_effect
from orchestrator.investigate.minimal import minimal_playbook
from orchestrator.investigate.reach import reach
from orchestrator.investigate.removals import layouts, removals
from orchestrator.investigate.trials import Trial
from orchestrator.investigate.vary import shown, try_vary
from orchestrator.plan.commands import plan_cells, plan_server
from orchestrator.plan.sites import assumed_sites
from orchestrator.verdict.judge import Verdict
from tests.investigate import engine
from tests.support.planning import write

BASE = "version: 1\ntopology: b200x16-dp-ep\nmodel: a/b\n"
SGLANG = "engine: sglang\nparallelism: {dp: 1, expert_parallel: false}\n"
SPLIT = """\
parallelism: {dp: 1, tp: 2, expert_parallel: false}
serve: {moe-backend: triton, seed: 1}
roles:
  prefill: {replicas: 2, serve: {enforce-eager: false}, env: {ONLY: 1}}
  decode: {parallelism: {tp: 4}, serve: {enforce-eager: false, moe-backend: cutlass}}
"""


def load(folder, text, base=BASE):
    book = load_playbook(write(folder, base + text))
    return book, plan_cells(book)[0]


def commands(cell):
    return {job.name: " ".join(job.argv) for job in plan_server(cell, assumed_sites(cell.topology)).server_jobs}


def controls(folder, text, category="engine_stall", role=None, version=""):
    book, cell = load(folder, text)
    found = controls_for(book, cell, Verdict("hang", category=category, role=role), {"sglang": version})
    return {one.title: commands(varied) for one in found if (varied := try_vary(book, cell, one.changes))}


@pytest.mark.parametrize(
    ("text", "category", "title", "has", "lacks"),
    [
        ("", "engine_stall", "eager mode", "--disable-decode-cuda-graph", None),
        ("", "engine_stall", "no prefill graphs", "--disable-prefill-cuda-graph", "decode-cuda"),
        ("", "engine_stall", "no overlap scheduler", "--disable-overlap-schedule", None),
        ("serve: {max-num-batched-tokens: 64}", "exception", "no chunked prefill", "--chunked-prefill-size -1", "64"),
        ("serve: {enable-hierarchical-cache: true}", "exception", "no prefix cache", "--disable-radix-cache", "hier"),
        ("serve: {max-num-seqs: 16}", "gpu_oom", "smaller batches", "--max-running-requests 4", None),
        ("serve: {gpu-memory-utilization: 0.9}", "gpu_oom", "less memory for the cache", "static 0.8", None),
        ("engines: {sglang: {serve: {context-length: 64}}}", "gpu_oom", "a shorter context", "length 32", None),
        ("engines: {sglang: {serve: {disable-cuda-graph: false}}}", "gpu_oom", "eager mode", "decode-cuda", None),
        ("serve: {cuda-graph-backend-decode: full}", "gpu_oom", "eager mode", "--disable-decode-cuda-graph", "full"),
        (
            "engines: {sglang: {serve: {attention-backend: fa3}}}",
            "exception",
            "the default attention-backend",
            "",
            "fa3",
        ),
        (
            "serve: --speculative-algorithm EAGLE --speculative-num-steps 3",
            "exception",
            "no speculative decoding",
            "",
            "spec",
        ),
    ],
)
def test_a_control_of_sglang_reaches_its_command(tmp_path, text, category, title, has, lacks):
    command = controls(tmp_path, SGLANG + text, category)[title]["serve"]
    assert has in command and not (lacks and lacks in command)


def test_prefill_graphs_are_switched_by_the_release(tmp_path):
    assert "no prefill graphs" not in controls(tmp_path, SGLANG, version="0.5.9")
    assert (
        "--disable-piecewise-cuda-graph" in controls(tmp_path, SGLANG, version="0.5.12")["no prefill graphs"]["serve"]
    )


def test_sglangs_layout_shrinks_by_one_size_at_a_time(tmp_path):
    pasted = "engine: sglang\nserve: sglang serve a/b --tp 8 --attn-dp-size 4 --ep 8 --moe-a2a-backend deepep"
    book, cell = load(tmp_path, pasted)
    assert (
        "--tp-size 4 --attn-dp-size 2 --ep-size 4"
        in commands(try_vary(book, cell, {("parallelism", "dp"): 2}))["serve"]
    )
    for text in (pasted, "engine: sglang\nparallelism: {tp: 2, dp: 4}\nserve: {moe-a2a-backend: deepep}"):
        command = controls(tmp_path, text)["no expert parallelism"]["serve"]
        assert "--tp-size 8 --attn-dp-size 4" in command and "--ep-size" not in command and "deepep" not in command


@pytest.mark.parametrize(
    "line", ["server_args={{'a': 1, 'disable_radix_cache': {}}}", "ServerArgs(disable_radix_cache={})"]
)
def test_the_log_of_the_changed_role_shows_the_effect(tmp_path, line):
    book, cell = load(tmp_path, SGLANG + "roles: {prefill: {}, decode: {}}")
    found = controls_for(book, cell, Verdict("hang", category="engine_stall", role="prefill"), {})
    (control,) = [one for one in found if one.title == "no prefix cache"]
    for name, values in (("before", (False, True)), ("after", (True, True)), ("cut", (False,))):
        for job, value in zip(("prefill-0", "decode-0"), values, strict=False):
            write(tmp_path, line.format(value), f"{name}/nodes/a/{job}.log")
    assert [took_effect(control, tmp_path / "before", tmp_path / name) for name in ("after", "cut")] == [True, False]


def test_controls_go_to_the_role_that_failed(tmp_path):
    found = controls(tmp_path, SPLIT, role="decode")

    def holders(title, words):
        return [job for job, command in found[title].items() if words in command]

    assert holders("eager mode", "--enforce-eager") == ["decode-0"]
    assert holders("the default moe-backend", "--moe-backend") == ["prefill-0", "prefill-1"]
    assert holders("a smaller layout", "--tensor-parallel-size 2") == ["prefill-0", "prefill-1", "decode-0"]
    # NIXL would refuse roles that differ in this one.
    assert holders("another attention-backend", "TRITON_ATTN") == ["prefill-0", "prefill-1", "decode-0"]
    assert list(found["one replica"]) == ["prefill-0", "decode-0", "router"]
    assert list(found["no split"]) == holders("no split", "--tensor-parallel-size 4") == ["serve"]
    assert holders("no split", "cutlass") and not holders("no split", "kv-transfer") and not holders("no split", "ray")


def test_a_failed_transfer_of_sglang_is_tried_without_a_split_and_over_tcp(tmp_path):
    text = SGLANG + "env: {NCCL_IB_HCA: '=mlx5_0:1'}\nroles: {prefill: {}, decode: {}}"
    found = controls(tmp_path, text, "kv_transfer", "decode")
    assert list(found) == ["no split", "KV over TCP"] and "disaggregation" not in found["no split"]["serve"]
    assert ["mooncake_tcp" in command for command in found["KV over TCP"].values()] == [True, True, False]


def test_a_control_of_the_users_reaches_every_role(tmp_path):
    book, cell = load(tmp_path, SPLIT)
    varied = try_vary(book, cell, reach(cell, {("serve", "moe-backend"): "mine", ("env", "ONLY"): "2"}))
    settings = [worker.settings for worker in varied.workers.values()]
    assert [(one.serve["moe-backend"], one.env["ONLY"]) for one in settings] == [("mine", "2")] * 2


def test_removals_and_layouts_leave_only_what_is_kept(tmp_path):
    text = SPLIT + "engine: sglang\nengines: {sglang: {serve: {context-length: 64}, roles.router.serve.policy: random}}"
    book, cell = load(tmp_path, text)
    bare = try_vary(book, cell, {path: value for one in removals(cell) for path, value in one.items()})
    bare = try_vary(book, bare, reach(bare, {path: value for one in layouts(bare) for path, value in one.items()}))
    for worker in bare.workers.values():
        assert (worker.settings.serve, worker.settings.env) == ({"context-length": 64, "load-format": "dummy"}, {})
        assert worker.topology.parallelism.tp == 1
    assert "policy" not in commands(bare)["router"]


def test_flags_that_both_roles_must_share_are_dropped_together(tmp_path):
    text = "serve: {load-format: dummy}\nroles: {prefill: {serve: {page-size: 64}}, decode: {serve: {page-size: 64}}}"
    assert list(map(shown, removals(load(tmp_path, SGLANG + text)[1]))) == [
        "no roles.prefill.serve.page-size, no roles.decode.serve.page-size"
    ]


def test_the_minimal_playbook_plans_the_same_and_has_no_secret_of_a_role(tmp_path):
    roles = "roles: {prefill: {serve: --tp 4 --attn-dp-size 2}, decode: {env: {MY_TOKEN: hunter2hunter2}}}\n"
    book, cell = load(tmp_path, SGLANG + roles + "engines: {sglang: {serve: {page-size: 4}}}")
    text = minimal_playbook(book, Trial(cell, tmp_path, Verdict("crash", reason="x"), True), [], 1, True)
    assert "hunter2" not in text and yaml.safe_load(text)["secrets"] == ["MY_TOKEN"]
    assert commands(load(tmp_path, text, base="")[1]) == commands(cell)


@pytest.mark.slow
def test_a_crash_that_needs_the_split_keeps_one_replica_of_each_role_and_one_flag(user):
    engine.install(user.folder)
    roles = {
        "prefill": {"replicas": 2, "env": {"NOISE": "1"}},
        "decode": {"serve": {"fake-pull-fails": True}},
    }
    book = engine.playbook(user, roles=roles, bench={"num-prompts": 1, "random-input-len": 8, "random-output-len": 8})
    result = user.json("minimize", book, "--out", "run", "--confidence", "0")

    assert {one["title"]: one["result"] for one in result["controls"]} == {"no split": "pass", "one replica": "same"}
    left = plan_cells(load_playbook(str(user.folder / "run/minimal.yaml")))[0].settings.roles
    assert [(one.replicas, one.serve, one.env) for one in left.values()] == [
        (1, {}, {}),
        (1, {"fake-pull-fails": True}, {}),
    ]
    assert result["minimal"]["confirmed"]
    user.assert_nothing_left()
