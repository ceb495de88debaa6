"""Just enough of an HTTP/1.1 server."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Awaitable
from http import HTTPStatus
from typing import Any, Callable


def compact(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


class Exchange:
    """One request, and the means to answer it."""

    def __init__(self, head: bytes, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        first, *lines = head.decode("latin-1").strip().split("\r\n")
        self.method, target, _ = first.split(" ")
        self.path = target.partition("?")[0]
        self.headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
        self.body = b""
        self.status = 0
        self._reader, self._writer = reader, writer

    def send(self, status: int, text: str, kind: str = "text/plain") -> None:
        body = text.encode()
        self._writer.write(self._head(status, kind, f"content-length: {len(body)}") + body)

    def send_json(self, value: Any, status: int = 200) -> None:
        self.send(status, compact(value), "application/json")

    def send_error(self, status: int, message: str, kind: str = "BadRequestError") -> None:
        self.send_json({"error": {"message": message, "type": kind, "param": None, "code": status}}, status)

    def start_stream(self) -> None:
        self._writer.write(self._head(200, "text/event-stream; charset=utf-8", "transfer-encoding: chunked"))

    async def send_event(self, data: str) -> None:
        event = f"data: {data}\n\n".encode()
        self._writer.write(b"%x\r\n%b\r\n" % (len(event), event))
        await self._writer.drain()

    def end_stream(self) -> None:
        self._writer.write(b"0\r\n\r\n")

    async def relay(self, start: bytes, reader: asyncio.StreamReader) -> None:
        """Pass on another server's reply as it comes. One that never came, or broke off, breaks this one too."""
        last = b""
        self._writer.write(start)
        while data := await reader.read(1 << 16):
            self._writer.write(data)
            last = (last + data)[-5:]
        if not last.endswith((b"0\r\n\r\n", b"}")):
            self.drop()

    def drop(self) -> None:
        self._writer.close()

    async def wait_for_disconnect(self) -> None:
        await self._reader.read()

    def _head(self, status: int, kind: str, framing: str) -> bytes:
        self.status = status
        return f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\ncontent-type: {kind}\r\n{framing}\r\n\r\n".encode()


async def serve_connection(
    handle: Callable[[Exchange], Awaitable[None]], reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    try:
        while not writer.is_closing():
            exchange = Exchange(await reader.readuntil(b"\r\n\r\n"), reader, writer)
            exchange.body = await reader.readexactly(int(exchange.headers.get("content-length", 0)))
            await handle(exchange)
            if exchange.headers.get("connection", "").lower() == "close":
                break
    except (OSError, ValueError, asyncio.IncompleteReadError, asyncio.LimitOverrunError):
        pass  # The client left, or does not speak HTTP.
    finally:
        writer.close()
