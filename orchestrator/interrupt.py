"""Ctrl-C, SIGTERM and SIGHUP become one KeyboardInterrupt, which never lands inside clean-up."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass
class _State:
    received: int = 0
    raised: bool = False
    shields: int = 0


_state = _State()


def install() -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # Respect nohup.
            signal.signal(number, _handle)


def requested() -> bool:
    """For work in other threads, which no signal reaches."""
    return _state.received > 0


def _handle(*_: object) -> None:
    _state.received += 1
    _raise_once()


def _raise_once() -> None:
    if _state.received and not _state.raised and not _state.shields:
        _state.raised = True
        raise KeyboardInterrupt


@contextmanager
def shielded() -> Iterator[None]:
    """Hold an interrupt back until the block ends. The block must have deadlines of its own."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    _state.shields += 1
    try:
        yield
    finally:
        _state.shields -= 1
    _raise_once()
