"""Read each replica's `/metrics` before, during and after the measured requests, into server-metrics.jsonl.

A hung server still works to answer, which could pass for a sign of life. So it is asked only just after it has sent
a token, and only one question to each replica is open at a time.
"""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
import time

from .client import HttpConnection
from .prometheus import Metered, read
from .wire import ResponseParser, WireError

FILE = "server-metrics.jsonl"
LIMIT = 3.0
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.5, 10.0
_PAUSE_SHARE = 0.1
"""Of the time since the beginning. The server logs a line for each sample, so a long load gets fewer."""
_PAUSE_PER_ANSWER = 10
"""Times the seconds that the last answer took."""
_MOST_BYTES = 16 << 20


class Meter:
    """It raises nothing and holds no request back. A replica that has no figures at the beginning is left alone."""

    def __init__(self, metered: Metered | None, folder: str) -> None:
        self._path = os.path.join(folder, FILE)
        self._engines = metered["engines"] if metered else []
        self._replicas = dict(metered["replicas"]) if metered else {}
        self._asking: dict[str, asyncio.Future[None]] = {}
        self._due: dict[str, float] = {}
        self._began: float | None = None
        self._output = 0

    def begin(self) -> None:
        """Take the reading from which the counters count. `settle` waits for it."""
        self._began = time.monotonic()
        self._ask(list(self._replicas), "begin")

    def note_output(self, total: int) -> None:
        """Take the samples that are due, if the count of the server's chunks and replies has grown."""
        grown, self._output = total > self._output, total
        if grown:
            self._sample()

    def note_reply(self) -> None:
        """Take the first sample at the first reply, since a short load may end before its progress is looked at."""
        if not self._due:
            self._sample()

    async def end(self) -> None:
        """Take the last reading, after any that is under way, so that the counters are written in their order."""
        began, self._began = self._began, None
        if began is not None:
            await self.settle()
            self._ask(list(self._replicas), "end")
            await self.settle()

    async def settle(self) -> None:
        await asyncio.gather(*self._asking.values())

    def _sample(self) -> None:
        if self._began is not None:
            now = time.monotonic()
            self._ask([job for job in self._replicas if self._asking[job].done() and now >= self._due.get(job, 0)])

    def _ask(self, jobs: list[str], mark: str | None = None) -> None:
        self._asking.update({job: asyncio.ensure_future(self._read(job, mark)) for job in jobs})

    async def _read(self, job: str, mark: str | None) -> None:
        asked, ranks = time.monotonic(), None
        with contextlib.suppress(OSError, WireError, asyncio.TimeoutError):
            ranks = read(await asyncio.wait_for(_metrics_of(*self._replicas[job]), LIMIT), self._engines)
        if ranks is None and mark == "begin":
            del self._replicas[job]
        elif not mark:
            now = time.monotonic()
            pause = max(_PAUSE_SHARE * (now - (self._began or now)), _PAUSE_PER_ANSWER * (now - asked))
            self._due[job] = now + min(max(pause, _SHORTEST_PAUSE), _LONGEST_PAUSE)
        if ranks is not None:
            shared = {"time": round(time.time(), 3), "job": job, **({"mark": mark} if mark else {})}
            lines = [json.dumps({**shared, "rank": rank, **one}) + "\n" for rank, one in (ranks or {"0": {}}).items()]
            with contextlib.suppress(OSError), open(self._path, "a", encoding="utf-8") as file:
                file.write("".join(lines))


async def _metrics_of(host: str, port: int) -> str:
    parser, body = ResponseParser(), bytearray()

    def keep(data: bytes) -> None:
        body.extend(data)
        if len(body) > _MOST_BYTES:
            raise WireError("the response is too long")

    _, connection = await asyncio.get_running_loop().create_connection(HttpConnection, host, port)
    try:
        name = f"[{host}]" if ":" in host else host
        request = f"GET /metrics HTTP/1.1\r\nHost: {name}:{port}\r\nConnection: close\r\n\r\n"
        await connection.exchange(request.encode(), parser, keep)
    finally:
        connection.close()
    return body.decode(errors="replace") if parser.status == 200 else ""
