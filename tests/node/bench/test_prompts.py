import pytest

from orchestrator.node.bench.dataset import mark_words
from tests.support.fake_engine import tokens

from .support import GOOD, answer


def test_lengths_are_exact_and_only_asked_for_prefixes_hit_the_cache(engine, bench):
    server = engine()
    for backend in ("openai", "openai-chat"):
        results = bench(server.port, salt=backend, backend=backend, num_prompts=20, num_warmups=3, random_input_len=70)
        assert {request["prompt_tokens"] for request in results.requests} == {70}
        assert (results.summary["prompt_lengths"], results.summary["notes"]) == ("exact", [])
    assert server.metric("prefix_cache_hits_total") == 0

    for salt, hits in (("a", 3 * 32), ("b", 6 * 32)):
        results = bench(server.port, salt=salt, num_prompts=4, random_prefix_len=32)
        assert {request["prompt_tokens"] for request in results.requests} == {72}
        assert server.metric("prefix_cache_hits_total") == hits


def test_a_template_longer_than_the_prompt_is_noted(engine, bench):
    summary = bench(engine().port, backend="openai-chat", random_input_len=4).summary
    assert (summary["completed"], summary["prompt_lengths"]) == (1, "approximate")
    assert "chat template alone" in summary["notes"][0]


@pytest.mark.parametrize("length", [2, 3, 57])
@pytest.mark.parametrize("encode", [tokens.encode, lambda text: list(text.encode())], ids=["subword", "bytes"])
def test_lengths_are_exact_when_words_take_several_tokens(encode, length, scripted, bench):
    scripted.routes["/tokenize"] = lambda body: answer({"tokens": encode(body["prompt"])})
    scripted.routes["/v1/completions"] = lambda body: GOOD
    summary = bench(scripted.port, num_prompts=4, random_input_len=length).summary
    assert [len(encode(body["prompt"])) for body in scripted.bodies] == [length] * 4
    assert summary["prompt_lengths"] == "exact"


def test_words_come_from_all_over_the_vocabulary(scripted, bench):
    scripted.routes["/tokenize"] = lambda body: answer({"tokens": tokens.encode(body["prompt"], special=False)})
    scripted.routes["/detokenize"] = lambda body: answer({"prompt": tokens.decode(body["tokens"])})
    scripted.routes["/v1/completions"] = lambda body: GOOD
    bench(scripted.port, random_input_len=2000)
    ids = set(tokens.encode(scripted.bodies[0]["prompt"], special=False))
    assert len(ids) > 1000
    assert max(ids) - min(ids) > 0.9 * tokens.VOCABULARY


def test_prompts_follow_from_the_seed_and_the_salt(scripted, bench):
    scripted.routes["/v1/completions"] = lambda body: GOOD

    def prompts(**settings):
        scripted.bodies.clear()
        assert bench(scripted.port, num_prompts=8, **settings).summary["prompt_lengths"] == "approximate"
        return {body["prompt"] for body in scripted.bodies}

    first = prompts()
    assert {len(prompt.split()) for prompt in first} == {40}
    assert len({prompt.split()[0] for prompt in first}) == 8
    assert prompts(num_warmups=2) > first
    assert not first & (prompts(salt="b") | prompts(seed=1))


def test_no_two_rounds_of_a_long_soak_begin_with_the_same_words():
    marks = [mark_words(f"bench-1 round {number} {turn}") for number in range(2000) for turn in range(10)]
    assert len(set(marks)) == len(marks)
