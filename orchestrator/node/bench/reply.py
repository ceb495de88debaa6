"""One streamed reply: its tokens, their times, and whether it is whole."""

from __future__ import annotations

import json
import re
import sys
from array import array
from time import perf_counter
from typing import Any

from .wire import EventParser, ResponseParser, WireError

_STRING = rb'[^"\\\x00-\x1f]*(?:\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4})[^"\\\x00-\x1f]*)*'
_is_string = re.compile(_STRING).fullmatch
_TEXT_FIELD = re.compile(rb'"(?:text|content|reasoning_content|reasoning)": ?"(?!")(' + _STRING + rb')"')

_TEXT_BYTES = 2400  # 200 characters, even if each is an escaped surrogate pair
_ERROR_BYTES = 1 << 16
_MAX_LAYOUTS = 4


class ReplyError(Exception):
    """The stream reported an error, or held something that is not a completion chunk."""


class Reply:
    """Collects a completions or chat stream.

    Decoding JSON costs more than everything else per token, and a reply's chunks mostly differ only in
    their text. So a chunk that equals an earlier one around a valid JSON string is not decoded again.
    """

    def __init__(self, start: float, whole_text: bool = False) -> None:
        self.http = ResponseParser()
        self.start = start
        self.last = start  # when the latest chunk came
        self.times = array("d")  # of each read that held chunks
        self.counts = array("I")  # chunks in each of those reads
        self.chunks = 0
        self.max_gap = 0.0
        self.finish_reason: str | None = None
        self.usage: dict[str, int] = {}
        self.done = False
        self.error_body = b""
        self._events = EventParser()
        self._bookends = 0  # chunks that only open or close the reply
        self._text = bytearray()  # the start of the text, as the inside of a JSON string
        self._text_bytes = sys.maxsize if whole_text else _TEXT_BYTES
        self._layout = b"", slice(0), b""  # what precedes a chunk's text, where the text is, and what follows it
        self._layouts = 0

    @property
    def ttft(self) -> float | None:
        return self.times[0] - self.start if self.times else None

    @property
    def output_tokens(self) -> int:
        return self.usage.get("completion_tokens", self.chunks - self._bookends)

    @property
    def text(self) -> str:
        return str(json.loads(f'"{self._text.decode(errors="replace")}"'))

    def feed(self, body: bytes) -> None:
        if self.http.status == 200:
            self.take(self._events.feed(body), perf_counter())
        elif len(self.error_body) < _ERROR_BYTES:
            self.error_body += body

    def close(self) -> None:
        self.take(self._events.close(), perf_counter())

    def take(self, events: list[bytes], now: float) -> None:
        """Account for the events that arrived together at `now`."""
        count, text, most = 0, self._text, self._text_bytes
        before, inside, after = self._layout
        try:
            for event in events:
                piece = event[inside]
                if piece and event == before + piece + after and (piece.lstrip(b" ").isalnum() or _is_string(piece)):
                    count += 1
                    if len(text) < most:
                        text += piece
                else:
                    count += self._decode(event)
                    before, inside, after = self._layout
        finally:
            if count:
                self.count(count, now)

    def count(self, chunks: int, now: float) -> None:
        if self.chunks and now - self.last > self.max_gap:
            self.max_gap = now - self.last
        self.chunks += chunks
        self.last = now
        self.times.append(now)
        self.counts.append(chunks)

    def fault(self, asked: int | None, strict: bool) -> str | None:
        """Why a stream that ended is a failure, if it is. `asked` is the length that ignore_eos promises."""
        reason, tokens = self.finish_reason, self.output_tokens
        counted = "completion_tokens" in self.usage
        if reason in ("abort", "error"):
            return f"the server ended the reply with finish_reason {reason!r}"
        if reason is None and not self.done:
            return f"the stream was cut off after {self.chunks} chunks, with no finish_reason and no [DONE]"
        if not (tokens > 0 and self.chunks and (counted or self._text)):
            return "the reply is empty"
        if asked is not None and tokens < asked and (strict or reason in ("length", None) or not self._text):
            unit = "tokens" if counted else "tokens (counted as chunks, for want of usage)"
            return f"the reply is short: {tokens} of {asked} {unit} with ignore_eos on, finish_reason {reason!r}"
        return None

    def _decode(self, event: bytes) -> bool:
        """Read one event in full, and say whether it is a chunk with choices."""
        if event == b"[DONE]":
            self.done = True
            return False
        if event.startswith(EventParser.ERROR):
            raise ReplyError(f"error event: {error_message(event[len(EventParser.ERROR) :])}")
        if event.startswith(EventParser.STRAY):
            raise WireError(f"malformed data: not an event stream: {error_message(event[len(EventParser.STRAY) :])}")
        try:
            chunk = json.loads(event.decode(errors="replace"))
            if chunk.get("error") or chunk.get("object") == "error":
                raise ReplyError(f"error event: {error_message(event)}")
            usage = chunk.get("usage") or {}
            for key in ("prompt_tokens", "completion_tokens"):
                if usage.get(key) is not None:
                    self.usage[key] = int(usage[key])
            if not chunk.get("choices"):
                return False
            choice = chunk["choices"][0]
            text, reason = _text_of(choice), choice.get("finish_reason")
            opens = bool((choice.get("delta") or {}).get("role"))
        except (ValueError, TypeError, AttributeError, LookupError, OverflowError, RecursionError):
            raise WireError(f"malformed data: {event.decode(errors='replace')}") from None
        if reason:
            self.finish_reason = str(reason)
        if not text:
            self._bookends += bool(reason) or opens
            return True
        if len(self._text) < self._text_bytes:
            self._text += json.dumps(text)[1:-1].encode()
        if not (reason or usage) and self._layouts < _MAX_LAYOUTS:
            self._learn_layout(event)
        return True

    def _learn_layout(self, event: bytes) -> None:
        self._layouts += 1
        field = _TEXT_FIELD.search(event)
        if field:
            before, after = event[: field.start(1)], event[field.end(1) :]
            probe = json.loads((before + rb"\u0000probe" + after).decode(errors="replace"))
            if _text_of(probe["choices"][0]) == "\0probe":
                self._layout = before, slice(len(before), -len(after)), after


def _text_of(choice: dict[str, Any]) -> str:
    delta = choice.get("delta") or {}
    # Some vLLM versions send the same reasoning under both names.
    reasoning = delta.get("reasoning_content") or delta.get("reasoning") or ""
    return "".join((reasoning, delta.get("content") or choice.get("text") or ""))


def error_message(body: bytes) -> str:
    """The message in an OpenAI-style or FastAPI error, or else the body as it is."""
    text = body.decode(errors="replace").strip()
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return text
    for key in ("error", "detail", "message"):
        if isinstance(value, dict) and value.get(key):
            value = value[key]
    if isinstance(value, list):
        # Validation errors quote the request, which would bury the complaint.
        return json.dumps([{k: v for k, v in e.items() if k != "input"} if isinstance(e, dict) else e for e in value])
    return value if isinstance(value, str) else text
