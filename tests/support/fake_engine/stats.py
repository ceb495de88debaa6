"""The counters behind /metrics, and the prefix cache that two of them describe."""

from __future__ import annotations

import asyncio
import json
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

BLOCK = 16
_REQUESTS_IN_CACHE = 4096


class Stats:
    def __init__(self) -> None:
        self.requests = self.waiting = self.running = self.succeeded = 0
        self.prompt_tokens = self.generated_tokens = self.cache_hits = 0
        self.responses: Counter[tuple[str, str, int]] = Counter()
        self._blocks: set[int] = set()

    @asynccontextmanager
    async def queued_for(self, slots: asyncio.Semaphore) -> AsyncIterator[None]:
        self.waiting += 1
        try:
            await slots.acquire()
        finally:
            self.waiting -= 1
        try:
            yield
        finally:
            slots.release()

    def prefill(self, prompt: list[int], salt: str | None) -> None:
        """Cache the prompt's whole blocks. As in vLLM, its last token is never a hit."""
        self.prompt_tokens += len(prompt)
        chain = hash(salt)
        for end in range(BLOCK, len(prompt) + 1, BLOCK):
            chain = hash((chain, *prompt[end - BLOCK : end]))
            if chain in self._blocks and end < len(prompt):
                self.cache_hits += BLOCK
            self._blocks.add(chain)

    def prometheus(self, model: str) -> str:
        labels = f'engine="0",model_name={json.dumps(model)}'
        values = {
            "num_requests_running": self.running,
            "num_requests_waiting": self.waiting,
            "kv_cache_usage_perc": min(self.running / _REQUESTS_IN_CACHE, 1),
            "num_preemptions_total": 0,
            "prompt_tokens_total": self.prompt_tokens,
            "generation_tokens_total": self.generated_tokens,
            "iteration_tokens_total_count": self.generated_tokens,
            "request_success_total": self.succeeded,
            "prefix_cache_queries_total": self.prompt_tokens,
            "prefix_cache_hits_total": self.cache_hits,
        }
        return "".join(
            f"# TYPE vllm:{name} {'counter' if '_total' in name else 'gauge'}\nvllm:{name}{{{labels}}} {float(value)}\n"
            for name, value in values.items()
        ) + "".join(
            f'http_requests_total{{handler="{path}",method="{method}",status="{kind}xx"}} {count}.0\n'
            for (path, method, kind), count in self.responses.items()
        )
