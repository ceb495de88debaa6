"""Each engine's names in `/metrics`. The series are spelt as in vLLM 0.9.2 and 0.32, and SGLang 0.4.10 to 1.0.1."""

import json
import random

import pytest

from orchestrator.engines import ENGINES
from orchestrator.node.bench.prometheus import read

VLLM = """# HELP vllm:num_requests_running Number of requests in model execution batches.
vllm:num_requests_running{engine="0",model_name="a \\"b\\",engine=\\"7\\"} c"} 3.0
vllm:num_requests_running{engine="1",model_name="m"} 0.0
vllm:num_requests_waiting{engine="0",model_name="m"} 2.0
vllm:num_requests_waiting_by_reason{engine="0",model_name="m",reason="capacity"} 2.0
vllm:gpu_cache_usage_perc{engine="0",model_name="m"} 0.25
vllm:kv_cache_usage_perc{engine="0",model_name="m"} 0.25
vllm:gpu_prefix_cache_hits_total{engine="0",model_name="m"} 1.5e+06
vllm:spec_decode_num_accepted_tokens_total{engine="1",model_name="m"} 4.0
vllm:spec_decode_num_accepted_tokens_per_pos_total{engine="1",model_name="m",position="0"} 4.0
"""
SGLANG = """sglang:num_running_reqs{dp_rank="1",pp_rank="0",priority="",tp_rank="1"} 5.0
sglang:num_running_reqs{dp_rank="1",pp_rank="0",priority="2",tp_rank="1"} 4.0
sglang:num_running_reqs{dp_rank="1",pp_rank="1",priority="",tp_rank="1"} 5.0
sglang:num_queue_reqs{dp_rank="1",tp_rank="1"} 1.0
sglang:num_decode_prealloc_queue_reqs{dp_rank="1",tp_rank="1"} 2.0
sglang:realtime_tokens_total{dp_rank="1",mode="decode",tp_rank="1"} 10.0
sglang:realtime_tokens_total{dp_rank="1",mode="prefill_compute",tp_rank="1"} 20.0
sglang:prompt_tokens_total{is_streaming="true"} 15.0
sglang:prompt_tokens_total{is_streaming="false"} 5.0
"""


@pytest.mark.parametrize(
    ("engine", "text", "figures"),
    [
        (
            "vllm",
            VLLM,
            {
                "0": {"kv_cache": 0.25, "queue": 2, "running": 3, "prefix_hits": 1_500_000},
                "1": {"running": 0, "accepted": 4},
            },
        ),
        (
            "sglang",
            SGLANG,
            {
                "1": {"queue": 3, "running": 5, "preemptions": 0, "processed": 30},
                "all": {"prefix_queries": 20, "prefix_hits": 0},
            },
        ),
        ("sglang", 'sglang:num_retractions_sum{model_name="m"} 2.0', {"0": {"preemptions": 2}}),
        ("sglang", "sglang:token_usage NaN\nsglang:total_retracted_reqs 1 1700000000", {"0": {"preemptions": 1}}),
    ],
)
def test_an_engines_figures_are_read_and_a_custom_server_may_have_either(engine, text, figures):
    assert read(text, ENGINES[engine].metrics) == read(text, ENGINES["custom"].metrics) == figures


def test_another_programs_text_is_no_figure():
    assert read("<html>vllm:num_requests_running 1</html>\nprocess_open_fds 8", ENGINES["custom"].metrics) is None


def test_damaged_text_gives_finite_numbers_or_none():
    dice = random.Random(19)
    for _ in range(100):
        text = list(dice.choice([VLLM, SGLANG]))
        for _ in range(20):
            text[dice.randrange(len(text))] = dice.choice(['"', "\\", "{", "}", "\n", " ", "-", "e999", " inf\n", "é"])
        ranks = read("".join(text), ENGINES["custom"].metrics) or {}
        json.dumps(ranks, allow_nan=False)
        assert all(value >= 0 for one in ranks.values() for value in one.values())
