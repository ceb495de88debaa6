"""Notice replies that no working model writes, and decide from plain prompts whether the model is broken."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

from .records import Garbage
from .reply import Reply

PLAIN_TOKENS = 16
PLAIN_PROMPTS = (
    "The capital of France is",
    "Once upon a time, there was a",
    "Water is made of",
    "The days of the week are Monday,",
    "To make tea, first",
    "The largest animal in the sea is the",
    "A good way to learn a language is to",
    "In winter, the weather is",
)
"""Several, so that they reach more than one data-parallel rank."""

_EXCLAMATIONS = "only `!`, as when the logits are NaN"
_UNDECODABLE = "only U+FFFD, so its tokens are not text"
_BLANK = "no text"
_SCANT = "too little text for the tokens that the server counts"
_LONG_RUN = 8
_ONLY_MARKS = re.compile(r"[\s!\ufffd]*")


def flaw_of(reply: Reply) -> str | None:
    """Return what is wrong with a whole reply's text, in words that follow "the reply has"."""
    text = reply.text.strip()
    visible = reply.output_tokens - reply.usage.get("reasoning_tokens", 0)
    if not text:
        return _BLANK if visible > 0 or "reasoning_tokens" not in reply.usage else None
    # Logits may turn to NaN after some good tokens.
    if _ONLY_MARKS.fullmatch(text) or _ONLY_MARKS.fullmatch(text[-_LONG_RUN:]):
        return _EXCLAMATIONS if text.endswith("!") else _UNDECODABLE
    # A token has at least one byte, or else it is special and gets a chunk without text.
    scant = reply.has_all_text and visible > len(reply.text.encode(errors="replace")) + reply.blanks
    return _SCANT if scant else None


class Suspects:
    """The replies of a bench whose text is flawed."""

    def __init__(self) -> None:
        self.route: str | None = None
        """Where the first of them came from."""
        self._first = 0
        self._flaws: Counter[str] = Counter()

    def consider(self, index: int, route: str, reply: Reply) -> None:
        if flaw := flaw_of(reply):
            self._flaws[flaw] += 1
            self.route, self._first = self.route or route, self._first or index

    def confirm(self, answers: Sequence[Reply]) -> Garbage | None:
        """Return the facts for the verdict if the answers to the plain prompts are flawed too."""
        answered = [(text, reply) for text, reply in zip(PLAIN_PROMPTS, answers) if reply.http.status == 200]
        flawed = [(text, reply, flaw) for text, reply in answered if (flaw := flaw_of(reply))]
        # A sound model may give one plain prompt nothing but line feeds. It never gives one a run of `!`.
        beyond_doubt = [one for one in flawed if one[1].text.strip().startswith("!" * _LONG_RUN)]
        if not (beyond_doubt or (flawed and len(flawed) == len(answered))):
            return None
        prompt, reply, flaw = (beyond_doubt or flawed)[0]
        replies = sum(self._flaws.values())
        return Garbage(flaw=flaw, prompt=prompt, answer=reply.text[:200], replies=replies, first=self._first)

    def note(self) -> str | None:
        """Describe flaws that plain prompts did not show. Text that is missing is usual under `ignore_eos`."""
        for flaw in (_EXCLAMATIONS, _UNDECODABLE):
            if count := self._flaws[flaw]:
                return f"{count} of the replies had, or ended in, {flaw}. Plain prompts did not confirm a fault."
        return None
