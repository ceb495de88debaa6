"""Hand one stream to many readers, each with a small buffer of its own."""

from __future__ import annotations

import queue
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

SILENCE_S = 1800.0
"""Docker is silent while it packs or unpacks an image, and so is sha256sum over a large file."""
_BUFFERED = 16


class Lane:
    """Writes to one reader in the background. `end` is called once, after the last byte or a failure."""

    def __init__(self, write: Callable[[bytes], object], end: Callable[[], object], omit: Iterable[str]) -> None:
        self.omit = frozenset(omit)
        self.sent = 0
        self.alive = True
        self.stalled = False
        self.queue: queue.Queue[bytes | None] = queue.Queue(_BUFFERED)
        self.thread = threading.Thread(target=self._drain, args=(write, end), daemon=True)
        self.thread.start()

    def _drain(self, write: Callable[[bytes], object], end: Callable[[], object]) -> None:
        with suppress(OSError, EOFError):
            while self.alive and (data := self.queue.get()) is not None:
                write(data)
                self.sent += len(data)
        self.alive = False
        with suppress(OSError, EOFError):
            end()


def spread(pieces: Iterable[tuple[str | None, bytes]], lanes: Sequence[Lane], patience: float) -> None:
    """A lane that keeps another one waiting for `patience` seconds is dropped."""

    def put(lane: Lane, data: bytes | None) -> None:
        began = time.monotonic()
        while lane.alive:
            with suppress(queue.Full):
                return lane.queue.put(data, timeout=0.1)
            in_the_way = any(other.alive and other.queue.empty() for other in lanes if other is not lane)
            if time.monotonic() - began > (patience if in_the_way else SILENCE_S):
                lane.alive, lane.stalled = False, True
        return None

    try:
        for layer, data in pieces:
            for lane in lanes:
                if layer not in lane.omit:
                    put(lane, data)
            if not any(lane.alive for lane in lanes):
                return
    finally:
        for lane in sorted(lanes, key=lambda lane: lane.queue.qsize()):
            put(lane, None)
