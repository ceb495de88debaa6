"""Prompts from a user's file, chosen and sized by the rules of `vllm bench serve`."""

from __future__ import annotations

import asyncio
import json
from itertools import cycle, islice
from random import Random
from typing import TypedDict

from .ledger import Ledger
from .prompts import Prompt
from .spec import Spec
from .tokenizer import MARK_WORDS, SHORT_WORDS, Tokenizer

_BATCH = 16
_MIN_TOKENS, _MAX_PROMPT, _MAX_TOTAL = 4, 1024, 2048


class _Entry(TypedDict, total=False):
    prompt: str
    output_tokens: int
    at: float
    conversations: list[dict[str, str]]


class NoPromptsError(Exception):
    """No entry of the file can be used."""


def mark_words(mark: str) -> str:
    return " ".join(Random(mark).choices(SHORT_WORDS, k=MARK_WORDS)) + " "


async def choose(spec: Spec, path: str, tokenizer: Tokenizer, ledger: Ledger) -> tuple[list[Prompt], list[Prompt]]:
    """Return the warm-up prompts and the measured ones. The controller has shuffled the file.

    The first use of a prompt on a server is as the file has it. Every later use is kept from the prefix cache.
    """
    with open(path, encoding="utf-8") as file:
        entries = json.load(file) if spec.dataset_name == "sharegpt" else [json.loads(line) for line in file]
    convert = {"custom": _custom, "sharegpt": _sharegpt, "recorded": _recorded}[spec.dataset_name]

    async def use(entry: _Entry, turn: int | str) -> Prompt | None:
        """Make an entry's prompt. Turn 0 is the first pass. Prompts of one turn keep the prefixes that they share."""
        mark = f"{spec.salt} {turn}" if turn or spec.warm else None
        words = mark_words(mark) if mark else ""
        if spec.isolation == "words" and mark:
            ledger.note(f"Prompts that the server had seen begin with {MARK_WORDS} other words, to miss its cache.")
        prompt = await convert(spec, entry, words if spec.isolation == "words" else "", tokenizer, ledger)
        return prompt and prompt._replace(cache_salt=mark if spec.isolation == "salt" else None)

    async def use_all(uses: list[tuple[_Entry, int | str]]) -> list[Prompt | None]:
        batches = [uses[at : at + _BATCH] for at in range(0, len(uses), _BATCH)]
        return [prompt for batch in batches for prompt in await asyncio.gather(*(use(*one) for one in batch))]

    if spec.dataset_name == "recorded":
        sent = list(filter(None, await use_all([(entry, 0) for entry in entries])))
        return sent[: spec.num_warmups], sent[-spec.num_prompts :]
    usable, prompts = [], []
    for at in range(0, len(entries), _BATCH):
        batch = entries[at : at + _BATCH]
        for entry, prompt in zip(batch, await use_all([(entry, 0) for entry in batch])):
            if prompt:
                usable.append(entry)
                prompts.append(prompt)
        if len(prompts) >= spec.num_prompts:
            break
    if not prompts:
        raise NoPromptsError(
            f"no conversation has a prompt of {_MIN_TOKENS} to {_MAX_PROMPT} tokens, an answer of {_MIN_TOKENS} or "
            f"more, and at most {_MAX_TOTAL} in all. Use `dataset-name: custom`, which has no such limits"
        )
    if (lacking := spec.num_prompts - len(prompts)) > 0:
        ledger.note(f"The data set gives {len(prompts)} prompts, so some are sent again.")
        again = enumerate(islice(cycle(usable), lacking), len(usable))
        prompts += filter(None, await use_all([(entry, number // len(usable)) for number, entry in again]))
    warmups = await use_all([(usable[0], "warm-up")] * min(spec.num_warmups, 1))
    return list(filter(None, warmups)) * spec.num_warmups, prompts[: spec.num_prompts]


async def _recorded(spec: Spec, entry: _Entry, mark: str, tokenizer: Tokenizer, ledger: Ledger) -> Prompt | None:
    """Make a recorded prompt. The mark replaces its first words, since it may fill the model's context."""
    text = mark + "".join(entry["prompt"].split(None, MARK_WORDS)[-1:]) if mark else entry["prompt"]
    return Prompt(text, len(text.split()), entry["output_tokens"], at=entry.get("at", 0.0))


async def _custom(spec: Spec, entry: _Entry, mark: str, tokenizer: Tokenizer, ledger: Ledger) -> Prompt | None:
    text = mark + entry["prompt"]
    if not (spec.chat or spec.skip_chat_template):
        if templated := await tokenizer.templated(text):
            text = templated
        else:
            ledger.note("The server cannot apply a chat template, so prompts are sent as they are.")
    length = entry["output_tokens"] if spec.custom_output_len == -1 else spec.custom_output_len
    return Prompt(text, await _count(text, tokenizer, ledger), length)


async def _sharegpt(spec: Spec, entry: _Entry, mark: str, tokenizer: Tokenizer, ledger: Ledger) -> Prompt | None:
    text, answer = (turn["value"] for turn in entry["conversations"])
    tokens = await _count(text, tokenizer, ledger)
    length = spec.sharegpt_output_len or await _count(answer, tokenizer, ledger)
    fits = _MIN_TOKENS <= tokens <= _MAX_PROMPT and tokens + length <= _MAX_TOTAL
    if not (fits and (spec.sharegpt_output_len or length >= _MIN_TOKENS)):
        return None
    return Prompt(mark + text, tokens + len(mark.split()), length)


async def _count(text: str, tokenizer: Tokenizer, ledger: Ledger) -> int:
    count = await tokenizer.count(text, as_chat=False) if text else 0
    if count is None:
        ledger.note("The server's /tokenize did not count every text, so words stand in for tokens.")
    return count or len(text.split())
