"""The searches' reasoning, with no server."""

from random import Random

import pytest

from orchestrator.engines import load_playbook
from orchestrator.investigate.bisection import Bisection
from orchestrator.investigate.chance import MOST_PASSES, Rate
from orchestrator.investigate.controls import controls_for, took_effect
from orchestrator.investigate.history import History
from orchestrator.investigate.removals import is_named, removals
from orchestrator.investigate.trials import Trial
from orchestrator.investigate.vary import shown
from orchestrator.plan.commands import plan_cells
from orchestrator.verdict.judge import Verdict
from tests.imaging.source.repo import Repo
from tests.investigate.simulate import simulate
from tests.support.planning import cells


def test_each_of_64_commits_is_found_in_8_trials():
    for culprit in range(1, 65):
        suspects, runs = simulate(culprit)
        assert suspects == [culprit] and len(set(runs)) == 8
        assert set(runs[8:]) <= {culprit - 1, culprit} and len(runs) <= 15
        assert simulate(culprit, confidence=0) == (suspects, runs[:8])


def test_a_failure_that_comes_half_the_time_is_found_in_95_of_100():
    culprits = [Random(seed).randint(1, 64) for seed in range(100)]
    assert sum(simulate(one, 0.5, seed)[0] == [one] for seed, one in enumerate(culprits, 1000)) >= 95


def test_commits_that_cannot_be_judged_widen_the_answer_only_beside_the_culprit():
    assert simulate(20, broken=range(25, 40))[0] == [20]
    assert simulate(30, broken=range(28, 33))[0] == [28, 29, 30, 31, 32, 33]


@pytest.mark.parametrize("ever_after", ["skip", "good"])
def test_a_bisection_ends_if_the_failure_never_comes_again(ever_after):
    search = Bisection(2, 0.95)
    search.record(1, "bad")
    for _ in range(2 * MOST_PASSES + 1):
        if (step := search.next()) is not None:
            search.record(step, ever_after if step else "good")
    assert search.next() is None and list(search.suspects) == [1]


def test_a_good_commit_inside_a_merged_branch_leads_to_the_merge(tmp_path, monkeypatch):
    monkeypatch.setenv("ORCHESTRATOR_HOME", str(tmp_path / "home"))
    repo = Repo.create(tmp_path / "vllm")
    tip = repo.pull(7, {"a": "1"}, {"a": "2"})
    repo.commit({"b": "1"}, "Beside")
    repo.git("merge", "--quiet", "--message", "Merge", tip)
    repo.commit({"b": "2"}, "After")
    history = History(plan_cells(load_playbook("flashmla-crash"))[0], repo.url, "v0.1.0", print)
    assert [step.subject for step in history.between("main~1^2~1", "main")] == ["Work on 7", "Merge", "After"]
    assert [step.subject for step in history.between("v0.1.0", "main")] == ["Start", "Beside", "Merge", "After"]


@pytest.mark.parametrize(("rate", "passes"), [(Rate(1, 0), 3), (Rate(2, 0), 2), (Rate(3, 3), 6), (Rate(3, 20), 26)])
def test_a_rarer_failure_needs_more_passes(rate, passes):
    assert rate.passes_needed(0.95) == passes
    assert rate.confidence(passes - 1) < 0.95 <= rate.confidence(passes)


def changes(playbook, outcome, category, version):
    book, verdict = load_playbook(playbook), Verdict(outcome, category=category)
    return [shown(one.changes) for one in controls_for(book, plan_cells(book)[0], verdict, {"vllm": version or ""})]


def test_controls_suit_the_category_and_the_version():
    assert "env.VLLM_ATTENTION_BACKEND=TRITON_MLA" in changes("flashmla-crash", "crash", "cuda_launch_config", "0.11.0")
    assert "serve.attention-backend=TRITON_MLA" in changes("flashmla-crash", "crash", "cuda_launch_config", "0.33.0")
    assert changes("gb10-cudagraph-hang", "hang", "engine_stall", None) == [
        "serve.enforce-eager=true",
        "serve.compilation-config.cudagraph_mode=PIECEWISE",
        "serve.enable-chunked-prefill=false",
        "serve.enable-prefix-caching=false",
        "serve.attention-backend=TRITON_MLA",
        "no serve.moe-backend",
        "launcher=native",
        "parallelism.tp=1, parallelism.pp=2",
        "parallelism.tp=1",
    ]
    assert "serve.gpu-memory-utilization=0.68" in changes("gb10-cudagraph-hang", "crash", "gpu_oom", None)
    assert changes("gb10-cudagraph-hang", "start_failure", "model_access", None) == []


@pytest.mark.parametrize("version", ["0.1.dev15830+g4d51588", "0.0.0", "0.20.1.dev7"])
def test_a_build_without_tags_counts_as_new(version):
    found = changes("gb10-cudagraph-hang", "hang", "engine_stall", version)
    assert {"serve.compilation-config.cudagraph_mode=PIECEWISE", "serve.attention-backend=TRITON_MLA"} <= set(found)


SPARSE = "INFO [cuda.py:290] Using Sparse MLA backend on V1 engine.\n"
MOE = "INFO Using FLASHINFER_TRTLLM Fp8 MoE backend out of potential backends\n"


@pytest.mark.parametrize(
    ("before", "after", "effect"),
    [
        (SPARSE, SPARSE, False),
        (SPARSE, "INFO Using Triton MLA backend on V1 engine.\n", True),
        ("Using FLASH_ATTN attention backend out of", "Using AttentionBackendEnum.TRITON_ATTN backend.", True),
        (MOE, MOE, None),
    ],
)
def test_a_control_that_the_engine_ignored_is_found_out(tmp_path, before, after, effect):
    book = load_playbook("flashmla-crash")
    controls = controls_for(book, plan_cells(book)[0], Verdict("crash", category="cuda_launch_config"), {})
    (control,) = [one for one in controls if one.title == "another attention-backend"]
    for name, text in (("before", before), ("after", after)):
        (tmp_path / name / "nodes/a").mkdir(parents=True)
        (tmp_path / name / "nodes/a/serve.log").write_text(text)
    assert took_effect(control, tmp_path / "before", tmp_path / "after") is effect


@pytest.mark.parametrize(
    ("width", "completed", "failed", "index", "onset"), [(1, 0, 3, 1, 1), (1, 5, 9, 6, 6), (8, 10, 90, 3, 18)]
)
def test_requests_to_a_dead_server_are_not_needed(tmp_path, width, completed, failed, index, onset):
    (cell,) = cells(tmp_path, f"bench: {{num-prompts: 100, max-concurrency: {width}}}\n")
    metrics = {"completed": completed, "failed": failed, "first_error": {"index": index}}
    assert Trial(cell, tmp_path, Verdict("crash", metrics=metrics), True).onset == onset


def test_flags_that_start_only_together_are_dropped_together(tmp_path):
    serve = "--enable-auto-tool-choice --seed 1 --tool-call-parser hermes --tokenizer-mode deepseek_v4"
    (cell,) = cells(tmp_path, f"serve: {serve} --load-format dummy\n")
    assert list(map(shown, removals(cell))) == [
        "no serve.enable-auto-tool-choice, no serve.tool-call-parser",
        "no serve.seed",
    ]


@pytest.mark.parametrize(
    ("path", "error", "named"),
    [
        (("env", "VLLM_USE_FLASHINFER_SAMPLER"), "ModuleNotFoundError: No module named 'flashinfer'", True),
        (("env", "VLLM_USE_DEEP_GEMM"), "RuntimeError: DeepGEMM backend is not available", True),
        (("serve", "kv-cache-dtype"), "AssertionError: only supports kv_cache_dtype fp8", True),
        (("serve", "max-num-seqs"), "ValueError: the model's max seq len is too large", False),
        (("serve", "seed"), "", False),
    ],
)
def test_a_failed_start_names_the_setting_that_it_needs(path, error, named):
    assert is_named({path: None}, error) == named
