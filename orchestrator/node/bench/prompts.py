"""Random prompts of exact lengths that share no prefix unless asked to."""

from __future__ import annotations

import asyncio
from random import Random
from typing import NamedTuple

from . import schedule
from .ledger import Ledger
from .spec import Spec
from .tokenizer import COMMON_WORDS, Tokenizer

_WORKERS = 16
_WORD_STEPS = 5
_FILLERS = (".", " a", "1", " .")


class Prompt(NamedTuple):
    text: str
    tokens: int
    output_tokens: int
    cache_salt: str | None = None


class Writer:
    """Writes the prompts of one run. `exact` stays true while each has the length asked for."""

    def __init__(self, spec: Spec, tokenizer: Tokenizer, ledger: Ledger) -> None:
        self.exact = True
        self._spec, self._tokenizer, self._ledger = spec, tokenizer, ledger
        self._can_count = True
        self._as_chat = spec.chat
        self._overhead = 0  # tokens that the server adds to a text
        self._template = 0  # those of the chat template
        self._words: list[str] = []
        self._prefix = ""

    async def write(self) -> tuple[list[Prompt], list[Prompt]]:
        """Return the warm-up prompts and the measured ones."""
        spec = self._spec
        await self._study_server()
        self._random("order").shuffle(self._words)
        if spec.random_prefix_len:
            length = spec.random_prefix_len + self._overhead
            self._prefix, _ = await self._fit(_Draft("", self._words, self._random("prefix")), length, 0, False)
        lengths = schedule.lengths(spec, "main", spec.num_prompts) + schedule.lengths(spec, "warmup", spec.num_warmups)
        written: dict[int, Prompt] = {}
        jobs = enumerate(lengths)

        async def work() -> None:
            for number, (length, output_length) in jobs:
                written[number] = Prompt(*await self._write_one(number, length), output_length)
                self._ledger.step()
                await asyncio.sleep(0)

        await asyncio.gather(*(work() for _ in range(_WORKERS)))
        prompts = [written[number] for number in range(len(lengths))]
        return prompts[spec.num_prompts :], prompts[: spec.num_prompts]

    async def _study_server(self) -> None:
        plain = await self._tokenizer.count(" a", as_chat=False)
        if plain is None:
            self._give_up_counting("The server has no usable /tokenize, so prompts have one word per token asked for.")
            self._words = list(COMMON_WORDS)
            return
        self._overhead = plain - 1
        self._words = list(await self._tokenizer.words())
        if self._as_chat:
            templated = await self._tokenizer.count(" a", as_chat=True)
            if templated is None:
                self._as_chat = False
                self._ledger.note("The server cannot tokenize messages, so the chat template adds to each prompt.")
            else:
                self._template = templated - 1

    async def _write_one(self, number: int, length: int) -> tuple[str, int]:
        shared, as_chat = self._spec.random_prefix_len, self._as_chat
        if as_chat and self._template >= length:
            as_chat = self.exact = False
            self._ledger.note(
                f"The chat template alone takes {self._template} tokens, so it adds to prompts that are not longer."
            )
        # The opening words spell the request's number, so that no two prompts start alike.
        base, rest = len(self._words), number
        opening: list[str] = []
        while not opening or rest:
            rest, digit = divmod(rest, base)
            opening.append(self._words[digit])
        draft = _Draft(self._prefix, self._words, self._random(str(number)), opening)
        text, tokens = await self._fit(draft, length, shared, as_chat)
        if tokens != length:
            self.exact = False
            self._ledger.note("Some prompts could not be cut to the exact length asked for.")
        return text, tokens

    async def _fit(self, draft: _Draft, length: int, shared: int, as_chat: bool) -> tuple[str, int]:
        """Cut the draft to `length` tokens, or as near as it goes; return the text and its count."""
        fixed = shared + (self._template if as_chat else self._overhead)
        words = max(length - fixed, 1)
        tried: dict[str, int] = {}

        async def measure(text: str) -> int:
            if text not in tried:
                count = await self._tokenizer.count(text, as_chat) if self._can_count else length
                if count is None:
                    self._give_up_counting("/tokenize stopped answering, so some prompt lengths are estimates.")
                tried[text] = count or length
            return tried[text]

        # Most words are one token, so the first or second guess is usually right.
        for _ in range(_WORD_STEPS):
            text = draft.cut(words)
            count = await measure(text)
            if count == length:
                return text, count
            step = round((length - count) * words / max(count - fixed, 1))
            words = max(words + (step or (1 if count < length else -1)), 1)

        # Otherwise the length falls inside a word: bisect on characters.
        over = min((text for text in tried if tried[text] > length), key=len, default=None)
        over = over or draft.cut(words + length)
        low = max((len(text) for text in tried if tried[text] < length), default=len(self._prefix) + 1)
        high = len(over)
        while high - low > 1:
            middle = (low + high) // 2
            count = await measure(over[:middle])
            if count == length:
                return over[:middle], count
            low, high = (middle, high) if count < length else (low, middle)
        for filler in _FILLERS:
            if await measure(over[:low] + filler) == length:
                break
        return min(tried.items(), key=lambda item: (abs(item[1] - length), item[1]))

    def _give_up_counting(self, why: str) -> None:
        self._can_count = self._as_chat = self.exact = False
        self._ledger.note(why)

    def _random(self, purpose: str) -> Random:
        return Random(repr((self._spec.seed, self._spec.salt, purpose)))


class _Draft:
    """A prefix, then as many random words as are wanted."""

    def __init__(self, prefix: str, vocabulary: list[str], random: Random, opening: list[str] | None = None) -> None:
        self._prefix, self._vocabulary, self._random = prefix, vocabulary, random
        self._words = opening or []

    def cut(self, words: int) -> str:
        self._words += self._random.choices(self._vocabulary, k=max(words - len(self._words), 0))
        return f"{self._prefix} {' '.join(self._words[:words])}"
