"""Prompts from a user's file, chosen and sized by the rules of `vllm bench serve`."""

from __future__ import annotations

import asyncio
import json
from random import Random
from typing import Any

from .ledger import Ledger
from .prompts import Prompt
from .spec import Spec
from .tokenizer import Tokenizer

_BATCH = 16
_MIN_TOKENS, _MAX_PROMPT, _MAX_TOTAL = 4, 1024, 2048


class NoPromptsError(Exception):
    """No entry of the file can be used."""


async def choose(spec: Spec, path: str, tokenizer: Tokenizer, ledger: Ledger) -> tuple[list[Prompt], list[Prompt]]:
    """The warm-up prompts and the measured ones. The controller has shuffled the file."""
    custom = spec.dataset_name != "sharegpt"
    with open(path, encoding="utf-8") as file:
        entries = [json.loads(line) for line in file] if custom else json.load(file)
    if spec.dataset_name == "recorded":
        sent = [Prompt(one["prompt"], len(one["prompt"].split()), one["output_tokens"]) for one in entries]
        return sent[: spec.num_warmups], sent[-spec.num_prompts :]
    convert = _custom if custom else _sharegpt
    prompts: list[Prompt] = []
    for at in range(0, len(entries), _BATCH):
        batch = await asyncio.gather(*(convert(spec, one, tokenizer, ledger) for one in entries[at : at + _BATCH]))
        prompts += [prompt for prompt in batch if prompt]
        if len(prompts) >= spec.num_prompts:
            break
    if not prompts:
        raise NoPromptsError(
            f"no conversation has a prompt of {_MIN_TOKENS} to {_MAX_PROMPT} tokens, an answer of {_MIN_TOKENS} or "
            f"more, and at most {_MAX_TOTAL} in all. Use `dataset-name: custom`, which has no such limits"
        )
    if len(prompts) < spec.num_prompts:
        ledger.note(f"The data set gives {len(prompts)} prompts, so some are sent again and may hit the prefix cache.")
        random = Random(spec.seed)
        prompts += [random.choice(prompts) for _ in range(spec.num_prompts - len(prompts))]
    return prompts[:1] * spec.num_warmups, prompts[: spec.num_prompts]


async def _custom(spec: Spec, entry: dict[str, Any], tokenizer: Tokenizer, ledger: Ledger) -> Prompt | None:
    text = entry["prompt"]
    if not (spec.chat or spec.skip_chat_template):
        if templated := await tokenizer.templated(text):
            text = templated
        else:
            ledger.note("The server cannot apply a chat template, so prompts are sent as they are.")
    length = entry["output_tokens"] if spec.custom_output_len == -1 else spec.custom_output_len
    return Prompt(text, await _count(text, tokenizer, ledger), length)


async def _sharegpt(spec: Spec, entry: dict[str, Any], tokenizer: Tokenizer, ledger: Ledger) -> Prompt | None:
    text, answer = (turn["value"] for turn in entry["conversations"])
    tokens = await _count(text, tokenizer, ledger)
    length = spec.sharegpt_output_len or await _count(answer, tokenizer, ledger)
    fits = _MIN_TOKENS <= tokens <= _MAX_PROMPT and tokens + length <= _MAX_TOTAL
    return Prompt(text, tokens, length) if fits and (spec.sharegpt_output_len or length >= _MIN_TOKENS) else None


async def _count(text: str, tokenizer: Tokenizer, ledger: Ledger) -> int:
    count = await tokenizer.count(text, as_chat=False) if text else 0
    if count is None:
        ledger.note("The server's /tokenize did not count every text, so words stand in for tokens.")
    return count or len(text.split())
