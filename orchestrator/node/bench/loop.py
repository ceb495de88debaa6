"""An event loop that wakes less often when it has many streams to read."""

from __future__ import annotations

import asyncio
import selectors
import time
from collections.abc import Coroutine
from typing import Any

_MANY_SOCKETS = 64
_TICK = 0.0005


class _BatchingSelector(selectors.DefaultSelector):
    """With many sockets open, polls at most once a tick, so that one wake-up and one read serve many tokens.

    A chunk's time may then be up to a tick late. With few sockets, every chunk is timed as it comes.
    """

    _polled = 0.0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        early = self._polled + _TICK - time.perf_counter()
        if early > 0 and (timeout is None or timeout > early) and len(self.get_map()) > _MANY_SOCKETS:
            time.sleep(early)
            timeout = timeout and timeout - early
        ready = super().select(timeout)
        self._polled = time.perf_counter()
        return ready


def run(main: Coroutine[Any, Any, None]) -> None:
    """Run a coroutine on the batching loop. asyncio.run takes no loop of ours before Python 3.12."""
    loop = asyncio.SelectorEventLoop(_BatchingSelector())
    try:
        loop.run_until_complete(main)
    finally:
        if rest := asyncio.all_tasks(loop):
            for task in rest:
                task.cancel()
            loop.run_until_complete(asyncio.gather(*rest, return_exceptions=True))
        loop.close()
