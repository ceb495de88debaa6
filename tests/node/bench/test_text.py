"""Replies that are whole and yet no good, and replies that look odd and are fine."""

import pytest

from orchestrator.node.bench.reply import Reply

from .support import DONE, answer, stream, token, usage

PATH = "/v1/completions"
SIXTEEN = {"random_output_len": 16, "num_prompts": 2}


def delta(finish_reason=None, **fields):
    return {"choices": [{"delta": fields, "finish_reason": finish_reason}]}


@pytest.mark.parametrize(
    ("flag", "flaw"),
    [("nan", "only `!`"), ("undecodable", "U+FFFD"), ("blank", "no text"), ("overcount", "too little text")],
)
def test_garbage_is_confirmed_with_plain_prompts(engine, bench, flag, flaw):
    garbage = bench(engine(f"--fake-{flag}-after", "1").port, **SIXTEEN).summary["garbage"]
    assert flaw in garbage["flaw"]
    assert (garbage["first"], garbage["replies"], garbage["prompt"]) == (2, 1, "The capital of France is")


def test_a_model_that_repeats_itself_is_asked_nothing_more(engine, bench):
    results = bench(engine("--fake-repeat").port, **SIXTEEN)
    assert "garbage" not in results.summary and len(results.requests) == 2


@pytest.mark.parametrize(("odd", "noted"), [("!", True), ("", False)])
@pytest.mark.parametrize("plain", [stream(token(" Paris", "stop"), DONE), answer({"error": "too long"}, 400)])
def test_odd_text_that_plain_prompts_do_not_confirm_passes(scripted, bench, odd, noted, plain):
    load = stream(*[token(odd)] * 15, token(odd, "length"), usage(16), DONE)
    scripted.routes[PATH] = lambda body: load if body.get("ignore_eos") else plain
    summary = bench(scripted.port, **SIXTEEN).summary
    assert "garbage" not in summary and summary["first_error"] is None
    assert ("did not confirm" in str(summary["notes"])) is noted


def test_one_plain_prompt_that_meets_a_broken_rank_is_enough(scripted, bench):
    sound, broken = stream(token(" Paris", "stop"), DONE), stream(*[token("!")] * 16, usage(16), DONE)
    scripted.routes[PATH] = lambda body: broken if body.get("ignore_eos") or "tea" in body["prompt"] else sound
    assert "tea" in bench(scripted.port, **SIXTEEN).summary["garbage"]["prompt"]


CALL = {"tool_calls": [{"index": 0, "function": {"arguments": "{"}}]}
WITHOUT_USAGE = {
    "tool calls": (stream(*[delta(**CALL)] * 9, delta("tool_calls", **CALL), DONE), 10),
    "content in parts": (stream(*[delta(content=[{"type": "text", "text": " a"}])] * 16, delta("length"), DONE), 16),
    "several tokens a chunk": (stream(token(" a"), *[token(" b c d e f")] * 3, token("", "length"), DONE), 16),
}


@pytest.mark.parametrize("case", WITHOUT_USAGE)
def test_a_stream_is_valid_without_usage(scripted, bench, case):
    response, tokens = WITHOUT_USAGE[case]
    scripted.routes[PATH] = lambda body: response
    results = bench(scripted.port, **SIXTEEN)
    assert [(one["error"], one["output_tokens"]) for one in results.requests] == [(None, tokens)] * 2


def test_a_reply_that_never_ends_is_cut_off_and_ends_the_bench(engine, bench):
    (request,) = bench(engine("--fake-runaway-after", "0").port, max_concurrency=1, **SIXTEEN).requests
    assert request["error"] == "the reply ran past max_tokens 16, and was cut off"


@pytest.mark.parametrize(("choices", "ok"), [(1, False), (4, True)])
def test_a_reply_may_not_count_more_tokens_than_were_allowed(scripted, bench, choices, ok):
    scripted.routes[PATH] = lambda body: stream(token(" word" * 64, "length"), usage(64), DONE)
    assert bench(scripted.port, extra_body={"n": choices}, **SIXTEEN).requests[0]["ok"] is ok


@pytest.mark.parametrize(("gap", "advanced"), [(0.02, 0.02 * 16), (1.0, 0)])
def test_empty_chunks_count_as_tokens_only_at_a_tokens_pace_and_up_to_max_tokens(gap, advanced):
    reply = Reply(0.0)
    reply.limit = 16
    reply.take([b'{"choices": [{"text": " a"}]}'], 0.0)
    for number in range(1, 100):
        reply.take([b'{"choices": [{"text": ""}]}'], number * gap)
    assert reply.advanced == pytest.approx(advanced)
