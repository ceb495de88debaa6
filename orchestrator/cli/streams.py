"""Keep a closed stdout or stderr from changing what a command does, or the status with which it ends."""

import errno
import io
import os
import sys
from typing import Any, TextIO

# A terminal that has hung up gives EIO.
_NO_READER = (errno.EPIPE, errno.EBADF, errno.ECONNRESET, errno.EIO)


class OutputClosedError(Exception):
    """Nobody reads stdout any more. This is raised once, so that a command whose only job is to print can end."""


class _Descriptor(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            _discard(self.fileno())
            if self.fileno() == 2:
                return len(data)
            if error.errno in _NO_READER:
                raise OutputClosedError from None
            raise OSError(error.errno, error.strerror, "stdout") from None


def install() -> None:
    """Replace both streams with ones that discard their text once it cannot be written."""
    for number in (0, 1, 2):
        try:
            os.fstat(number)
        except OSError:
            _discard(number)  # Otherwise the next file that we open would become this stream.
    if sys.stdin is None:
        sys.stdin = io.TextIOWrapper(io.FileIO(0, closefd=False))
    if sys.stdout is sys.__stdout__:
        sys.stdout = _guarded(1, sys.__stdout__)
    if sys.stderr is sys.__stderr__:
        sys.stderr = _guarded(2, sys.__stderr__)


def _guarded(number: int, old: io.TextIOWrapper | None) -> TextIO:
    buffer = io.BufferedWriter(_Descriptor(number, "w", closefd=False))
    if old is None:
        return io.TextIOWrapper(buffer, "utf-8", "backslashreplace")
    return io.TextIOWrapper(buffer, old.encoding, old.errors, line_buffering=old.line_buffering or old.write_through)


def _discard(number: int) -> None:
    if (nowhere := os.open(os.devnull, os.O_RDWR)) != number:
        os.dup2(nowhere, number)
        os.close(nowhere)
    os.set_inheritable(number, True)
