"""The requests of a bundle, and how a user's own prompts stay out of it."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import Any

from orchestrator.node.bench.tokenizer import COMMON_WORDS
from orchestrator.store.redact import Redactor

LEFT_OUT = "<prompt left out>"
_PLAIN_RUN = re.compile(r"[\w ,.?!-]{8,}")
_LOGGED = r"\b(?:prompt|prompt_token_ids|output|outputs|messages|content)['\"]?[:=] ?[\['\"]"


def read_requests(path: Path) -> Iterator[dict[str, Any]]:
    if path.exists():
        with path.open(encoding="utf-8") as file:
            yield from map(json.loads, file)


def _holder(request: dict[str, Any]) -> tuple[dict[str, Any], str]:
    body = request["body"]
    return (body, "prompt") if "prompt" in body else (body["messages"][0], "content")


def shared(request: dict[str, Any], number: int, redactor: Redactor, own: bool, private: bool) -> dict[str, Any]:
    """A generated prompt stays exact. The user's is redacted, or gives way to common words of the same length."""
    holder, key = _holder(request)
    prompt = holder[key]
    holder[key] = ""
    request = dict(redactor.data(request))
    holder, key = _holder(request)
    if private:
        prompt = " ".join(Random(number).choices(COMMON_WORDS, k=max(request["tokens"], 1)))
    holder[key] = redactor.text(prompt) if own and not private else prompt
    return request


class PromptFilter:
    """Cuts a log line where it starts to quote a prompt or an answer."""

    def __init__(self, sent: Path) -> None:
        prompts = (holder[key] for holder, key in map(_holder, read_requests(sent)))
        # A log escapes quotes and line ends, so each prompt is known by its longest plain stretch.
        stretches = (max(_PLAIN_RUN.findall(prompt), key=len, default="").strip() for prompt in prompts)
        self._marks = {stretch[:24] for stretch in stretches if len(stretch) >= 8}
        self._sizes = sorted({len(mark) for mark in self._marks})

    def text(self, text: str) -> str:
        return "\n".join(map(self._line, re.sub(f"({_LOGGED}).*", rf"\1{LEFT_OUT}", text).split("\n")))

    def _line(self, line: str) -> str:
        starts = (found.start() for found in re.finditer(r"(?<!\w)\S|(?<=\\[nrt])\w", line)) if self._marks else ()
        if any(line[at : at + size] in self._marks for at in starts for size in self._sizes):
            return LEFT_OUT
        return line
