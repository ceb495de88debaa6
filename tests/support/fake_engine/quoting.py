"""Faults that quote a request, as servers do. Each serves N requests well and hits every later one.

--fake-quote-error-after N    log the request, and refuse it with a message that quotes it
--fake-quote-crash-after N    log the request, and die of an exception that quotes its prompt
"""

from __future__ import annotations

import json
import os

from .completions import Completion
from .log import log, log_traceback
from .options import Options
from .web import Exchange


def _logged(exchange: Exchange) -> str:
    body = json.loads(exchange.body)
    prompt = body.get("prompt") or body["messages"][0]["content"]
    log(f"got {prompt!r} as {prompt[:30]!a}... in {json.dumps(body)}")
    return str(prompt)


async def refuse(options: Options, exchange: Exchange, completion: Completion) -> None:
    exchange.send_error(400, f"cannot take {_logged(exchange)} in this mode")


async def crash(options: Options, exchange: Exchange, completion: Completion) -> None:
    log_traceback("EngineCore encountered a fatal error.", "step", f"ValueError: {_logged(exchange)!r} is too odd")
    os._exit(1)


AFTER_REQUESTS = {"fake-quote-error-after": refuse, "fake-quote-crash-after": crash}
