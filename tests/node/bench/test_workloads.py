import base64
import json
import struct
import zlib
from random import Random

import pytest

from orchestrator.node.bench import schedule, spec
from orchestrator.node.bench.drift import Drift

from .support import DONE, GOOD, stream, token, usage, write_spec

TEXT, CHAT = "/v1/completions", "/v1/chat/completions"
SCHEMA = {"type": "object", "required": ["n"], "properties": {"n": {"type": "array", "items": {"type": "integer"}}}}
TOOLS = [{"type": "function", "function": {"name": "add", "strict": True, "parameters": SCHEMA}}]


def chat(*deltas, reason="stop"):
    chunks = [{"choices": [{"delta": delta}]} for delta in deltas]
    return stream(*chunks, {"choices": [{"delta": {}, "finish_reason": reason}]}, usage(len(deltas)), DONE)


def call(name, *parts):
    first = {"tool_calls": [{"index": 0, "function": {"name": name}}]}
    return [first, *({"tool_calls": [{"index": 0, "function": {"arguments": part}}]} for part in parts)]


def test_each_turn_resends_the_history_with_the_servers_answers(scripted, bench):
    def reply(body):
        return chat({"reasoning": "hm"}, {"reasoning": "hm"}, {"content": f"é{len(body['messages'])}"})

    scripted.routes |= {CHAT: reply, TEXT: lambda body: GOOD}
    results = bench(scripted.port, backend="openai-chat", turns=3, num_prompts=5, max_concurrency=1)
    talks = [[message["content"] for message in body["messages"]] for body in scripted.bodies]
    assert [talk[1::2] for talk in talks] == [[], ["é1"], ["é1", "é3"], [], ["é1"]]
    assert talks[2][:3] == talks[1] and talks[3] != talks[0] and results.summary["completed"] == 5

    bench(scripted.port, turns=2, num_prompts=2)
    first, second = (body["prompt"] for body in scripted.bodies[5:])
    assert second.startswith(f"{first} hi hi bye ")


def test_a_fault_lands_between_turns_with_no_request_open(scripted, bench, monkeypatch):
    scripted.routes[TEXT] = lambda body: GOOD
    seen = []
    monkeypatch.setattr("orchestrator.node.bench.output.Output.has", lambda *_: not seen.append(len(scripted.bodies)))
    assert bench(scripted.port, turns=3, num_prompts=6, pause_after=[3]).summary["completed"] == 6
    assert seen == [3]


def test_groups_share_their_prefixes_within_a_bench_alone(scripted, bench):
    scripted.routes[TEXT] = lambda body: GOOD
    sizes = {"prefix_len": 10, "suffix_len": 5, "num_prefixes": 2, "output_len": 3}
    settings = {f"prefix_repetition_{key}": value for key, value in sizes.items()}
    for salt in "ab":
        bench(scripted.port, salt=salt, dataset_name="prefix_repetition", num_prompts=6, **settings)
    prompts = [body["prompt"].split() for body in scripted.bodies]
    assert {len(words) for words in prompts} == {15} and len({tuple(words) for words in prompts}) == 12
    assert len({tuple(words[:10]) for words in prompts}) == 4


def test_a_trace_keeps_its_times_lengths_and_shared_blocks(scripted, bench, tmp_path):
    scripted.routes[TEXT] = lambda body: GOOD
    lines = [(0, 20, [1, 2, 3]), (0.03, 18, [1, 2, 4]), (0.06, 5, [])]
    rows = ({"timestamp": at, "input_length": n, "output_length": 3, "hash_ids": ids} for at, n, ids in lines)
    (file := tmp_path / "trace").write_text("\n".join(map(json.dumps, rows)))
    settings = {"dataset_name": "timed_trace", "dataset_file": str(file), "timed_trace_chunk_hash_size": 8}
    results = bench(scripted.port, num_prompts=3, self_timed=True, max_concurrency=1, **settings)
    prompts = [body["prompt"].split() for body in scripted.bodies]
    assert list(map(len, prompts)) == [20, 18, 5]
    assert prompts[0][:16] == prompts[1][:16] and prompts[0][16:18] != prompts[1][16:]
    assert results.summary["duration"] >= 0.06


def test_cancelled_requests_are_no_failures_and_in_no_figure(scripted, bench, tmp_path):
    def doomed():
        sent = map(json.loads, (tmp_path / "bench-0/sent.jsonl").read_text().splitlines())
        return {one["body"]["prompt"]: "cancel_after" in one for one in sent}

    scripted.routes[TEXT] = lambda body: stream(token(), token(), end=b"") if doomed().get(body.get("prompt")) else GOOD
    results = bench(scripted.port, num_prompts=10, cancel_share=0.3)
    summary = results.summary
    assert [summary[key] for key in ("completed", "cancelled", "failed", "total_output_tokens")] == [7, 3, 0, 21]
    assert [bool(one.get("cancelled")) for one in results.requests] == list(doomed().values())


@pytest.mark.parametrize(("strategy", "rates"), [("linear", [1, 5, 9]), ("exponential", [1, 3, 9])])
def test_a_ramp_has_the_rates_of_vllm(tmp_path, strategy, rates):
    ramp = {"ramp_up_strategy": strategy, "ramp_up_start_rps": 1, "ramp_up_end_rps": 9}
    times = schedule.arrivals(spec.load(write_spec(tmp_path, 1, num_prompts=3, burstiness="inf", **ramp)))
    assert [1 / (after - before) for before, after in zip([0, *times], times, strict=False)] == pytest.approx(rates)


@pytest.mark.parametrize(
    ("settings", "reply", "error"),
    [
        ({"json_schema": SCHEMA}, chat({"reasoning": "hm"}, {"content": '{"n":'}, {"content": "[1]}"}), None),
        ({"json_schema": SCHEMA}, chat({"content": '{"n":'}, reason="length"), None),
        ({"json_schema": SCHEMA}, chat({"content": '{"n":'}), "this is not JSON"),
        ({"json_schema": SCHEMA}, chat({"content": '{"n": [true]}'}), "$.n[0] is not of type integer"),
        ({"tools": TOOLS}, chat(*call("add", '{"n"', ": []}"), reason="tool_calls"), None),
        ({"tools": TOOLS}, chat(*call("add", "{}")), "$.n is missing"),
        ({"tools": TOOLS}, chat(*call("other", "{}")), "was not offered"),
        ({"tools": TOOLS}, chat({"content": "no"}), "'required'"),
        ({"tools": TOOLS, "tool_choice": "auto"}, chat({"content": "no"}), None),
    ],
)
def test_a_whole_reply_must_have_its_structure(scripted, bench, settings, reply, error):
    scripted.routes[CHAT] = lambda body: reply
    [request] = bench(scripted.port, backend="openai-chat", ignore_eos=False, random_output_len=9, **settings).requests
    assert request["error"].endswith(error) if error else request["ok"]
    body = scripted.bodies[0]
    assert body.get("tools") == TOOLS or body["response_format"]["json_schema"]["schema"] == SCHEMA


def test_images_are_new_pngs_and_adapters_take_turns(scripted, bench):
    scripted.routes[CHAT] = lambda body: chat(*[{"content": "hi"}] * 3)
    images = {"random_mm_bucket_config": {"(20, 30, 1)": 1, "(9, 9, 4)": 0}, "random_mm_base_items_per_request": 2}
    settings = {"lora_modules": ["x", "y"], "lora_assignment": "round-robin", "max_concurrency": 1, **images}
    for salt in "ab":
        bench(scripted.port, salt=salt, backend="openai-chat", dataset_name="random-mm", num_prompts=3, **settings)
    assert "".join(body["model"] for body in scripted.bodies) == "xyxxyx"
    urls = {part["image_url"]["url"] for body in scripted.bodies for part in body["messages"][0]["content"][1:]}
    png = base64.b64decode(min(urls).removeprefix("data:image/png;base64,"))
    assert len(urls) == 12 and struct.unpack(">II", png[16:24]) == (30, 20)
    assert len(zlib.decompress(png[41:-16])) == 20 * (1 + 3 * 30)


def soak(seed, slowdown, per_round):
    """One request at a time for 100 s, with a slow start, 10 % of noise and one long pause."""
    random, drift, now, count = Random(seed), Drift(100), 0.0, 0
    while now < 100:
        if count % per_round == 0:
            drift.begin_round(now, now)
        took = 0.2 * (3 if now < 4 else 1 + slowdown * (now > 50)) * random.gauss(1, 0.1) + 3 * (count == 400)
        drift.add(now, now + took / 4, now + took, 10)
        now, count = now + took, count + 1
    return drift.summary(now)


@pytest.mark.parametrize("per_round", [10, 1000])
def test_drift_finds_a_slowdown_and_neither_noise_nor_the_warm_up(per_round):
    for seed in range(3):
        steady, slower = soak(seed, 0, per_round), soak(seed, 0.5, per_round)
        assert (steady["drift_latency"], steady["drift_throughput"]) == pytest.approx((0, 0), abs=0.07)
        assert (slower["drift_latency"], slower["drift_throughput"]) == pytest.approx((0.5, -1 / 3), abs=0.1)


def test_a_soak_keeps_its_slices_and_too_few_give_no_drift(scripted, bench):
    scripted.routes[TEXT] = lambda body: GOOD
    summary = bench(scripted.port, duration=0.05).summary
    assert sum(one["completed"] for one in summary["slices"]) >= summary["completed"] - 1
    assert summary["slices"][0]["warm_up"] and "drift_throughput" in summary
    drift = Drift(10)
    drift.add(0, 1, 9, 100)
    assert [drift.summary(10)[f"drift_{name}"] for name in ("latency", "throughput")] == [None, None]
