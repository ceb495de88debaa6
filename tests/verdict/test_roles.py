"""From the replicas' counters to the verdict of a split."""

import pytest

from orchestrator.store.logs import metrics_file
from orchestrator.store.records import Ending, Evidence, Job
from orchestrator.verdict.roles import complaint_about, hidden_errors, transfer_of, whereabouts

JOBS = [Job(name=f"{role}-0", role=role, nodes=["a"]) for role in ("prefill", "decode")]
GONE = "# missing: /metrics gave timed out\n"


def vllm(moved=0, computed=0, done=0, **nixl):
    lines = [
        f'prompt_tokens_by_source_total{{engine="0",model_name="a }} b",source="external_kv_transfer"}} {moved}.0',
        f'prompt_tokens_by_source_total{{engine="0",source="local_compute"}} {computed}.0',
        f'request_success_total{{finished_reason="length"}} {done}.0',
        *(f"nixl_num_{name}_total {count}" for name, count in nixl.items()),
    ]
    return "# HELP vllm:x y\n" + "".join(f"vllm:{line}\n" for line in lines)


def sglang(**counts):
    return "sglang:num_running_reqs{} NaN\nsglang:up 1\n" + "".join(
        f"sglang:{name} {n}\n" for name, n in counts.items()
    )


def attempt(folder, engine, prefill, decode):
    (folder / "metrics").mkdir()
    for job, texts in zip(JOBS, (prefill, decode), strict=True):
        for moment, text in zip(("before", "after"), texts, strict=True):
            metrics_file(folder, job.name, moment).write_text(text)
    return Evidence(phase="bench", ending=Ending(kind="finished"), engine=engine, jobs=JOBS)


IDLE, OLD = (vllm(), vllm()), "vllm:nixl_bytes_transferred_sum {}\n"
CASES = {
    "it moved": ("vllm", IDLE, (vllm(5), vllm(805, done=4)), 800, None),
    "each last token is computed again": ("vllm", IDLE, (vllm(), vllm(4, 4, done=4)), 4, None),
    "only an earlier bench moved any": ("vllm", IDLE, (vllm(800), vllm(800, 800, done=4)), 0, "none"),
    "most was computed again": ("vllm", IDLE, (vllm(), vllm(100, 700, done=4)), 100, "none"),
    "one pull failed": ("vllm", IDLE, (vllm(), vllm(600, 200, failed_transfers=1)), 600, "failed"),
    "a late pull": ("vllm", (vllm(), vllm(notifications_after_expiry=1)), (vllm(), vllm(9)), 9, "late"),
    "a lease ended": ("vllm", (vllm(), vllm(kv_expired_reqs=1)), (vllm(), vllm(9)), 9, "expired"),
    "a release that counts only bytes": ("vllm", IDLE, (OLD.format(0), OLD.format(1e7)), None, None),
    "statistics are off": ("vllm", ("x 1\n",) * 2, ("x 1\n",) * 2, None, "uncounted"),
    "no counters from before": ("vllm", IDLE, (GONE, vllm(800)), None, "uncounted"),
    "SGLang sent it": (
        "sglang",
        (sglang(), sglang(kv_transfer_total_mb_sum=2)),
        (sglang(), sglang(prompt_tokens_total=7)),
        7,
        None,
    ),
    "SGLang sent none": ("sglang", (sglang(),) * 2, (sglang(), sglang(prompt_tokens_total=7)), 0, "none"),
    "a custom command runs vLLM": ("custom", IDLE, (vllm(), vllm(8)), 8, None),
}


@pytest.mark.parametrize(("engine", "prefill", "decode", "tokens", "kind"), CASES.values(), ids=CASES)
def test_the_proof(tmp_path, engine, prefill, decode, tokens, kind):
    transfer = transfer_of(tmp_path, attempt(tmp_path, engine, prefill, decode))
    complaint = complaint_about(transfer)
    assert (transfer and transfer.tokens, complaint and complaint.kind) == (tokens, kind)


def test_only_a_failed_request_for_text_counts_as_a_hidden_error(tmp_path):
    def responses(health, text):
        line = 'sglang:http_responses_total{{endpoint="{}",method="POST",status_code="503"}} {}.0\n'
        return line.format("/health", health) + line.format("/v1/chat/completions", text)

    evidence = attempt(tmp_path, "sglang", (responses(1, 2), responses(9, 2)), (responses(1, 2), responses(1, 5)))
    assert hidden_errors(tmp_path, evidence) == {"decode-0": 3}


def test_a_hang_says_how_far_each_replica_got(tmp_path):
    evidence = attempt(tmp_path, "vllm", (vllm(), GONE), (vllm(done=5), vllm(done=7)))
    said = "During the load prefill-0 no longer answers, decode-0 finished 2 requests."
    assert whereabouts(tmp_path, evidence) == (said, ["prefill-0"])
