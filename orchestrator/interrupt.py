"""Ctrl-C, SIGTERM and SIGHUP become one KeyboardInterrupt, which never lands inside clean-up."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass
class _State:
    received: int = 0
    raised: bool = False
    shields: int = 0


_state = _State()
_thread = threading.local()


def install() -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # Respect nohup.
            signal.signal(number, _handle)


def requested() -> bool:
    """For work in other threads, which no signal reaches."""
    return _state.received > 0


def _handle(*_: object) -> None:
    _state.received += 1
    _raise_once(_state)


def _raise_once(state: _State) -> None:
    if _state.received and not state.raised and not state.shields:
        state.raised = True
        raise KeyboardInterrupt


@contextmanager
def following() -> Iterator[None]:
    """Let a long-running thread get the interrupt too, at its next `checkpoint`."""
    _thread.state = _State()
    try:
        yield
    finally:
        del _thread.state


def checkpoint() -> None:
    if state := getattr(_thread, "state", None):
        _raise_once(state)


@contextmanager
def shielded() -> Iterator[None]:
    """Hold an interrupt back until the block ends. The block must have deadlines of its own."""
    is_main = threading.current_thread() is threading.main_thread()
    state = _state if is_main else getattr(_thread, "state", _State(raised=True))
    state.shields += 1
    try:
        yield
    finally:
        state.shields -= 1
    _raise_once(state)


def run_shielded(work: Callable[[], object], on_interrupt: Callable[[], object] = list) -> None:
    """Shield `work` where the signal handlers are not ours, by running it in a thread, which no signal reaches.

    What a handler raises meanwhile is raised afterwards. `on_interrupt` can tell the work to end early.
    """
    done = threading.Event()
    errors: list[BaseException] = []
    interruption: BaseException | None = None

    def run() -> None:
        try:
            work()
        except BaseException as error:
            errors.append(error)
        finally:
            done.set()

    thread = threading.Thread(target=run, name="orchestrator")
    try:
        thread.start()
    except KeyboardInterrupt as error:  # `start` waits for the thread, which by then exists.
        interruption = error
        done.wait(0.5)
        if thread.ident is None:
            run()
    while not done.is_set():
        try:
            if interruption:
                on_interrupt()
            done.wait()
        except BaseException as error:
            interruption = interruption or error
    if interruption:
        raise interruption from next(iter(errors), None)
    if errors:
        raise errors[0]
