"""Ways to fail. To add one, write a function and give it a flag in AT_START or AFTER_REQUESTS.

--fake-ignore-sigterm         only SIGKILL ends the server
--fake-orphan                 leave a child in a session of its own, and log its pid
--fake-worker                 start a child with a worker's title
--fake-helper                 start a child with another title
--fake-start-delay SECONDS    hold the port, but do not listen yet
--fake-exit-at-start CODE     log a traceback and exit before serving
--fake-exit-after SECONDS     crash that long after start-up; works with --headless

These serve N requests well and hit every later one:

--fake-crash-after N          log a traceback and exit
--fake-hang-after N           send headers, then nothing; /health stays 200
--fake-error-after N          answer 500
--fake-cut-after N            drop the connection half way through the reply
--fake-empty-after N          end the reply properly, with no tokens

--fake-stuck-request N        that one request hangs, as on one stuck data-parallel rank
--fake-repeat, --fake-drift   answer with one word again and again; answer with other words

--fake-exit-code CODE         the status of a crash (default 1)
--fake-only-rank K            apply the faults only if --fake-rank (default: --node-rank, or 0) is K
"""

from __future__ import annotations

import asyncio
import os
import signal
import subprocess
import time
from collections.abc import Awaitable
from typing import Callable

from . import deceits, quoting
from .completions import Completion
from .log import log, log_traceback
from .options import Options
from .web import Exchange

_ORPHAN_LIFETIME = 600  # so that a failed test does not leave it for ever


async def ignore_sigterm(options: Options) -> None:
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, log, "Ignoring SIGTERM")


async def orphan(options: Options) -> None:
    child = os.fork()
    if child:
        os.waitpid(child, 0)
        return
    try:
        os.setsid()
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, signal.SIG_DFL)
        os.closerange(3, 256)
        grandchild = os.fork()
        if grandchild:
            log(f"orphan pid: {grandchild}")
        else:
            os.closerange(0, 3)
            time.sleep(_ORPHAN_LIFETIME)
    finally:
        os._exit(0)


async def worker(options: Options) -> None:
    """A child that is titled like vLLM's workers, and whose death the server does not notice."""
    deceits.children.append(subprocess.Popen(["VLLM::Worker_TP0", str(_ORPHAN_LIFETIME)], executable="sleep"))


async def helper(options: Options) -> None:
    deceits.children.append(subprocess.Popen(["helper", str(_ORPHAN_LIFETIME)], executable="sleep"))


async def start_delay(options: Options) -> None:
    await asyncio.sleep(options.number("fake-start-delay") or 0)


async def exit_at_start(options: Options) -> None:
    log_traceback("EngineCore failed to start.", "load_model", "ValueError: fake failure at start-up")
    log("RuntimeError: Engine core initialization failed. See root cause above.", "ERROR")
    os._exit(int(options.text("fake-exit-at-start", "1")))


async def crash(options: Options, exchange: Exchange, completion: Completion) -> None:
    _die(options)


async def hang(options: Options, exchange: Exchange, completion: Completion) -> None:
    if completion.streaming:
        exchange.start_stream()
    await exchange.wait_for_disconnect()


async def error(options: Options, exchange: Exchange, completion: Completion) -> None:
    log("RuntimeError: fake failure of a request", "ERROR")
    exchange.send_error(500, "fake failure of a request", "InternalServerError")


async def cut(options: Options, exchange: Exchange, completion: Completion) -> None:
    if completion.streaming:
        await completion.stream_tokens(exchange, completion.length // 2)
    exchange.drop()


async def empty(options: Options, exchange: Exchange, completion: Completion) -> None:
    completion.length = 0
    await completion.send(exchange)


def _die(options: Options) -> None:
    log_traceback("EngineCore encountered a fatal error.", "execute_model", "RuntimeError: fake crash in the model")
    log("vllm.v1.engine.exceptions.EngineDeadError: EngineCore encountered an issue.", "ERROR")
    os._exit(int(options.text("fake-exit-code", "1")))


RequestFault = Callable[[Options, Exchange, Completion], Awaitable[None]]

AT_START: dict[str, Callable[[Options], Awaitable[None]]] = {
    "fake-ignore-sigterm": ignore_sigterm,
    "fake-orphan": orphan,
    "fake-worker": worker,
    "fake-helper": helper,
    "fake-start-delay": start_delay,
    "fake-exit-at-start": exit_at_start,
}
AFTER_REQUESTS: dict[str, RequestFault] = {
    "fake-crash-after": crash,
    "fake-hang-after": hang,
    "fake-error-after": error,
    "fake-cut-after": cut,
    "fake-empty-after": empty,
    **deceits.AFTER_REQUESTS,
    **quoting.AFTER_REQUESTS,
}


async def apply_at_start(options: Options) -> None:
    for flag, fault in AT_START.items():
        if _applies(options, flag):
            await fault(options)


def apply_once_joined(options: Options) -> None:
    if _applies(options, "fake-exit-after"):
        asyncio.get_running_loop().call_later(options.number("fake-exit-after") or 0, _die, options)


def for_request(options: Options, number: int) -> RequestFault | None:
    """The fault that answers request `number`, counted from 1, in place of the engine."""
    if options.number("fake-stuck-request") == number:
        return hang
    for flag, fault in deceits.AT_REQUEST.items():
        if options.number(flag) == number:
            return fault
    for flag, fault in AFTER_REQUESTS.items():
        if _applies(options, flag) and number > int(options.text(flag, "0")):
            return fault
    return None


def _applies(options: Options, flag: str) -> bool:
    rank = options.text("fake-rank", options.text("node-rank", "0"))
    return options.text("fake-only-rank", rank) == rank and options.is_set(flag)
