"""Incremental parsers for HTTP/1.1 responses and server-sent events. They do no I/O."""

from __future__ import annotations

import re

MAX_HEAD = 1 << 16
MAX_EVENT = 1 << 24

_HEAD_END = re.compile(rb"\r?\n\r?\n")
_STATUS_LINE = re.compile(rb"HTTP/1\.([01]) ([1-9]\d\d)(?: |$)")
_match_chunk_size = re.compile(rb"([0-9a-fA-F]{1,16})[ \t]*(?:;[^\r\n]*)?\r\n").match

_HEAD, _CHUNK_SIZE, _CHUNK_DATA, _CHUNK_END, _TRAILER, _COUNTED, _UNTIL_CLOSE = range(7)


class WireError(Exception):
    """The bytes received are not a whole, well-formed response."""


class ResponseParser:
    """Turns the bytes of one response, split anywhere, into its status and body."""

    __slots__ = ("_left", "_pending", "_state", "complete", "error", "keep_alive", "status")

    def __init__(self) -> None:
        self.status: int | None = None
        self.keep_alive = False
        self.complete = False
        self.error: str | None = None
        self._state = _HEAD
        self._pending = b""
        self._left = 0

    def feed(self, data: bytes) -> bytes:
        """Return the body bytes in `data`. Broken framing sets `error`; the body before it is still returned."""
        if self._pending:
            data, self._pending = self._pending + data, b""
        parts: list[bytes] = []
        at, size = 0, len(data)
        while at < size:
            # A token is one small chunk, which nearly always arrives whole.
            if self._state == _CHUNK_SIZE and (line := _match_chunk_size(data, at)):
                start = line.end()
                end = start + int(line[1], 16)
                if end > start and data[end : end + 2] == b"\r\n":
                    parts.append(data[start:end])
                    at = end + 2
                    continue
            if self.complete or self.error:
                break
            try:
                at = self._step(data, at, parts)
            except WireError as error:
                self.error, self._state = str(error), _HEAD
        return b"".join(parts)

    def close(self) -> None:
        """Note that the server closed the connection: the response is now `complete` or has an `error`."""
        if self.complete or self.error:
            return
        if self._state == _UNTIL_CLOSE:
            self.complete = True
        elif self.status is None:
            self.error = "the server closed the connection without a response"
        else:
            self.error = "the response was cut off: the server closed the connection in the middle of it"

    def _step(self, data: bytes, at: int, parts: list[bytes]) -> int:
        """Consume one piece of framing or body, and return the offset after it."""
        state = self._state
        if state == _HEAD:
            blank = _HEAD_END.search(data, at)
            if not b"HTTP/".startswith(data[at : at + 5]):
                raise WireError(f"malformed response: it starts with {data[at : at + 40]!r}")
            if not blank:
                return self._wait(data, at)
            self._read_head(data[at : blank.start()])
            return blank.end()
        if state == _UNTIL_CLOSE:
            parts.append(data[at:])
            return len(data)
        if state in (_CHUNK_DATA, _COUNTED):
            part = data[at : at + self._left]
            parts.append(part)
            self._left -= len(part)
            if not self._left:
                self.complete, self._state = state == _COUNTED, _CHUNK_END
            return at + len(part)
        if state == _CHUNK_END and not b"\r\n".startswith(data[at : at + 2]):
            raise WireError("malformed response: a chunk is longer than its declared size")
        end = data.find(b"\n", at) + 1
        if not end:
            return self._wait(data, at)
        if state == _CHUNK_END:
            self._state = _CHUNK_SIZE
        elif state == _TRAILER:
            self.complete = not data[at:end].strip()
        else:
            line = _match_chunk_size(data, at)
            if not line:
                raise WireError(f"malformed response: bad chunk size {data[at:end][:40]!r}")
            self._left = int(line[1], 16)
            self._state = _CHUNK_DATA if self._left else _TRAILER
        return end

    def _wait(self, data: bytes, at: int) -> int:
        if len(data) - at > MAX_HEAD:
            raise WireError(f"malformed response: over {MAX_HEAD} bytes of headers or chunk framing")
        self._pending = data[at:]
        return len(data)

    def _read_head(self, head: bytes) -> None:
        first, *lines = head.splitlines()
        status_line = _STATUS_LINE.match(first)
        if not status_line:
            raise WireError(f"malformed response: bad status line {first[:40]!r}")
        status = int(status_line[2])
        if status < 200:
            return  # An interim response; the real one follows.
        self.status = status
        headers = {name: value.strip() for name, _, value in (line.lower().partition(b":") for line in lines)}
        self.keep_alive = status_line[1] == b"1" and b"close" not in headers.get(b"connection", b"")
        length = headers.get(b"content-length")
        if status in (204, 304):
            self.complete = True
        elif b"chunked" in headers.get(b"transfer-encoding", b""):
            self._state = _CHUNK_SIZE
        elif length is None:
            self._state, self.keep_alive = _UNTIL_CLOSE, False
        elif length.isdigit() and len(length) < 20:
            self._state, self._left = _COUNTED, int(length)
            self.complete = not self._left
        else:
            raise WireError(f"malformed response: bad Content-Length {length[:40]!r}")


class EventParser:
    """Turns a text/event-stream body, split anywhere, into the data of its events.

    An event named `error`, or with an `error:` field as llama.cpp sends, is returned with the prefix ERROR.
    Text that is not an event at all is returned with the prefix STRAY.
    """

    ERROR = b"\nerror:"
    STRAY = b"\nstray:"

    __slots__ = ("_after_cr", "_pending")

    def __init__(self) -> None:
        self._pending = b""
        self._after_cr = False

    def feed(self, data: bytes) -> list[bytes]:
        if self._after_cr or 13 in data:
            data = self._plain_newlines(data)
        blocks = (self._pending + data).split(b"\n\n")
        self._pending = blocks.pop()
        if len(self._pending) > MAX_EVENT:
            raise WireError(f"malformed data: an event of over {MAX_EVENT} bytes")
        events = []
        for block in blocks:
            if block[:7] == b"data: {" and 10 not in block:
                events.append(block[6:])
            elif event := self._read_fields(block):
                events.append(event)
        return events

    def close(self) -> list[bytes]:
        """Return the last event if the body ended without the blank line that should follow it."""
        return self.feed(b"\n\n\n")

    def _plain_newlines(self, data: bytes) -> bytes:
        if not data:
            return data
        rest = data[1:] if self._after_cr and data[0] == 10 else data
        self._after_cr = data[-1] == 13
        return rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n")

    def _read_fields(self, block: bytes) -> bytes:
        lines, failed = [], False
        for line in block.removeprefix(b"\xef\xbb\xbf").split(b"\n"):
            name, _, value = line.partition(b":")
            value = value.removeprefix(b" ")
            if name in (b"data", b"error"):
                lines.append(value)
            elif name.strip() not in (b"", b"event", b"id", b"retry"):
                return self.STRAY + block.strip()
            failed = failed or name == b"error" or (name, value) == (b"event", b"error")
        data = b"\n".join(lines).strip()
        return self.ERROR + data if failed else data
