"""A log file as blocks of whole UTF-8 lines, whatever its compression, encoding and line ends."""

import codecs
import gzip
import io
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path

from orchestrator.errors import InputError
from orchestrator.text import encoding_of

STDIN = Path("-")
BLOCK = 1 << 19
_OVERLAP = 512


def blocks(path: Path) -> Iterator[bytes]:
    """A line longer than a block comes in overlapping pieces. Only those, and the last line, lack a line feed."""
    rest = b""
    only_returns = None
    for data in _as_utf8(_read(path)):
        if only_returns is None:
            only_returns = b"\r" in data and b"\n" not in data.rstrip()
        if only_returns and b"\r" in data:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        data = rest + data
        if end := data.rfind(b"\n") + 1:
            yield data[:end]
            rest = data[end:]
        elif len(data) >= BLOCK:
            yield data
            rest = data[-_OVERLAP:]
        else:
            rest = data
    if rest:
        yield rest


def _read(path: Path) -> Iterator[bytes]:
    try:
        with ExitStack() as stack:
            file = sys.stdin.buffer if path == STDIN else stack.enter_context(path.open("rb"))
            if isinstance(file, io.BufferedReader) and file.peek(3).startswith(b"\x1f\x8b\x08"):
                yield from _unzip(gzip.GzipFile(fileobj=file))
            else:
                yield from iter(lambda: file.read(BLOCK), b"")
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror or error}. Check the path.") from None


def _unzip(file: gzip.GzipFile) -> Iterator[bytes]:
    data = bytearray()
    try:
        while piece := file.read1(BLOCK):
            data += piece
            if len(data) >= BLOCK:
                yield bytes(data)
                data.clear()
    except (EOFError, zlib.error, gzip.BadGzipFile):
        # The archive of a crashed machine is often cut short, and what came before still counts.
        if not file.tell():
            raise OSError("the gzip data is damaged from its start") from None
    yield bytes(data)


def _as_utf8(pieces: Iterator[bytes]) -> Iterator[bytes]:
    first = next(pieces, b"").lstrip(b"\0")  # A log that was rotated while open starts with a hole.
    return map(str.encode, codecs.iterdecode(chain([first], pieces), encoding_of(first), "replace"))
