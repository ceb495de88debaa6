"""Replies on the completions and chat routes. The text depends on the prompt alone."""

from __future__ import annotations

import asyncio
import os
import time
from typing import Any

from . import incidents, tokens
from .options import Options
from .split import Connector
from .stats import Stats
from .web import Exchange, compact

_DEFAULT_LENGTH = 16
_YIELD_EVERY = 64  # tokens, so that an unpaced reply does not starve /health


class Completion:
    """One request for text. The constructor raises ValueError for one that vLLM would refuse."""

    def __init__(self, options: Options, stats: Stats, body: dict[str, Any], chat: bool) -> None:
        self._options, self._stats, self._chat = options, stats, chat
        prompt = tokens.encode_chat(body["messages"]) if chat else body["prompt"]
        self._prompt: list[int] = tokens.encode(prompt) if isinstance(prompt, str) else prompt
        self._salt = body.get("cache_salt")
        self._seed = hash(tuple(self._prompt))
        self.length: int = body.get("max_completion_tokens") or body.get("max_tokens") or _DEFAULT_LENGTH
        self.streaming = bool(body.get("stream"))
        self._with_usage = (body.get("stream_options") or {}).get("include_usage") and not options.minimal
        if len(self._prompt) + self.length > options.max_model_len and not options.minimal:
            raise ValueError(
                f"This model's maximum context length is {options.max_model_len} tokens. However, you requested "
                f"{self.length} output tokens and your prompt contains {len(self._prompt)} input tokens."
            )
        kind = "chat.completion.chunk" if self.streaming else "chat.completion"
        self._envelope = {
            "id": f"{'chatcmpl' if chat else 'cmpl'}-{os.urandom(8).hex()}",
            "object": kind if chat else "text_completion",
            "created": int(time.time()),
            "model": options.names[0],
        }

    async def get_kv(self, connector: Connector, params: dict[str, Any]) -> None:
        self._envelope |= await connector.admit(params, len(self._prompt))

    async def send(self, exchange: Exchange) -> None:
        self._stats.running += 1
        try:
            await (self._send_stream(exchange) if self.streaming else self._send_whole(exchange))
            self._stats.succeeded += 1
        finally:
            self._stats.running -= 1

    async def stream_tokens(self, exchange: Exchange, count: int) -> None:
        """Start the stream and send its first `count` tokens, one write each."""
        exchange.start_stream()
        self._stats.prefill(self._prompt, self._salt)
        seen = None
        while incidents.gathers(self._options) and seen != self._stats.requests:
            seen = self._stats.requests
            await asyncio.sleep(0.2)
        ttft = self._options.ttft + (self._options.number("fake-prefill") or 0) * len(self._prompt) / 1000
        first = time.monotonic() + ttft
        await asyncio.sleep(ttft)
        if self._chat:
            opening = {"index": 0, "delta": {"role": "assistant", "content": ""}, "logprobs": None}
            await exchange.send_event(compact({**self._envelope, "choices": [{**opening, "finish_reason": None}]}))
        before, _, after = self.chunk("@TEXT@", None).rpartition("@TEXT@")
        for position in range(count):
            delay = first + position * self._options.itl - time.monotonic()
            if delay > 0 or position % _YIELD_EVERY == _YIELD_EVERY - 1:
                await asyncio.sleep(delay)
            text = self.token(position)
            self._stats.generated_tokens += 1
            last = position == self.length - 1
            await exchange.send_event(self.chunk(text, "length") if last else before + text + after)

    async def _send_stream(self, exchange: Exchange) -> None:
        await self.stream_tokens(exchange, self.length)
        if not self.length:
            await exchange.send_event(self.chunk("", "stop"))
        await self.end_stream(exchange)

    async def end_stream(self, exchange: Exchange) -> None:
        if self._with_usage:
            await exchange.send_event(compact({**self._envelope, "choices": [], "usage": self._usage()}))
        await exchange.send_event("[DONE]")
        exchange.end_stream()

    async def _send_whole(self, exchange: Exchange) -> None:
        self._stats.prefill(self._prompt, self._salt)
        await asyncio.sleep(self._options.ttft + self._options.itl * (self.length - 1))
        self._stats.generated_tokens += self.length
        text = "".join(self.token(position) for position in range(self.length))
        content = {"message": {"role": "assistant", "content": text}} if self._chat else {"text": text}
        choice = {"index": 0, **content, "logprobs": None, "finish_reason": "length" if text else "stop"}
        usage = {} if self._options.minimal else {"usage": self._usage()}
        exchange.send_json({**self._envelope, "choices": [choice], **usage})

    def token(self, position: int) -> str:
        stride = 0 if self._options.is_set("fake-repeat") else 7919
        return tokens.word((self._seed + position * stride + self._options.is_set("fake-drift")) % 26**3)

    def chunk(self, text: str, finish_reason: str | None) -> str:
        content = {"delta": {"content": text}} if self._chat else {"text": text}
        choice = {"index": 0, **content, "logprobs": None, "finish_reason": finish_reason, "token_ids": None}
        return compact({**self._envelope, "choices": [choice]})

    def _usage(self) -> dict[str, int]:
        prompt = len(self._prompt)
        return {"prompt_tokens": prompt, "total_tokens": prompt + self.length, "completion_tokens": self.length}
