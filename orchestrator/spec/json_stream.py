"""Read the JSON values of a large text file one at a time. No message quotes the file."""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

MAX_VALUE = 64 << 20
"""The most characters in one value, which bounds the memory that reading takes."""

_CHUNK = 1 << 20
_SPACE = re.compile(r"[ \t\r\n]*")
_TOO_LONG = f"an entry is longer than the limit of {MAX_VALUE:,} characters"
_LONGEST_TOKEN = 16


class JsonError(Exception):
    def __init__(self, line: int, fact: str) -> None:
        super().__init__(fact)
        self.line = line


def lines(file: TextIO) -> Iterator[tuple[int, str]]:
    """Yield the number and the text of each line that is not blank."""
    for number, line in enumerate(iter(lambda: file.readline(MAX_VALUE + 1), ""), 1):
        if len(line) > MAX_VALUE:
            raise JsonError(number, _TOO_LONG)
        if not line.isspace():
            yield number, line


def parse_line(number: int, line: str) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError) as error:
        raise JsonError(number, _fact(error)) from None


def items(file: TextIO) -> Iterator[Any]:
    """Yield the items of the one list that the file holds."""
    window = _Window(file)
    if not window.take("["):
        raise JsonError(window.line(), "this is not a list")
    ended = window.take("]")
    while not ended:
        yield window.value()
        if not (ended := window.take("]")) and not window.take(","):
            raise JsonError(window.line(), "this is not JSON (Expecting ',' delimiter)")
    if window.peek():
        raise JsonError(window.line(), "this is not JSON (Extra data)")


def _fact(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"this is not JSON ({error.msg})"
    return "this nests too deeply" if isinstance(error, RecursionError) else "a number here has too many digits"


class _Window:
    """The part of the file that is in memory. The standard decoder reads it, so that errors keep their lines."""

    def __init__(self, file: TextIO) -> None:
        self._file, self._decoder = file, json.JSONDecoder()
        self._text, self._at, self._lines_before = "", 0, 0

    def line(self, at: int | None = None) -> int:
        return self._lines_before + self._text.count("\n", 0, self._at if at is None else at) + 1

    def peek(self) -> str:
        """Move to the next character that is not a space and return it, or nothing at the end of the file."""
        while True:
            self._at = spaces.end() if (spaces := _SPACE.match(self._text, self._at)) else self._at
            if self._at < len(self._text) or not self._extend():
                return self._text[self._at : self._at + 1]

    def take(self, character: str) -> bool:
        found = self.peek() == character
        self._at += found
        return found

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = self._decoder.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                if not ((error.msg.startswith("Unterminated") or self._near_end(error.pos)) and self._extend()):
                    raise JsonError(self.line(error.pos), _fact(error)) from None
            except (ValueError, RecursionError) as error:
                raise JsonError(self.line(), _fact(error)) from None
            else:
                if not (self._near_end(end) and self._extend()):  # A number may go on past the window.
                    self._at = end
                    return value

    def _near_end(self, at: int) -> bool:
        return len(self._text) - at < _LONGEST_TOKEN

    def _extend(self) -> bool:
        """Drop what was read and load more. At the end of the file, change nothing and return False."""
        if (kept := len(self._text) - self._at) > MAX_VALUE:
            raise JsonError(self.line(), _TOO_LONG)
        if more := self._file.read(max(_CHUNK, min(kept, MAX_VALUE + 1 - kept))):
            self._lines_before = self.line() - 1
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)
