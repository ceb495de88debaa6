"""Sends prompts on schedule and decides how each request ended."""

from __future__ import annotations

import asyncio
import errno
import math
import os
from collections.abc import Iterable
from time import perf_counter

from .client import Client
from .ledger import Ledger, SentRequest
from .output import Output
from .prompts import Prompt
from .reply import EMPTY, Reply, ReplyError, error_message, max_tokens, token_limit
from .spec import CheckPrompt, Spec
from .wire import WireError

_OWN_ERRORS = (errno.EMFILE, errno.ENFILE, errno.EADDRNOTAVAIL, errno.EADDRINUSE, errno.ENOBUFS, errno.ENOMEM)
_OPTIONAL_FIELDS = ("ignore_eos", "stream_options")
_NO_USAGE = (
    "The server reports no usage, so each chunk counts as one output token, "
    "unless chunks hold several and the reply ends at max_tokens."
)
_BURST = 256  # requests released between two turns of the event loop


class Sender:
    def __init__(self, spec: Spec, model: str, client: Client, ledger: Ledger, output: Output) -> None:
        self._output = output
        self._released = 0
        self._hopeless = False  # after a reply that never ends, since each later one would cost as long
        self._spec, self._client, self._ledger = spec, client, ledger
        optional = {"temperature": spec.temperature, "top_p": spec.top_p, "top_k": spec.top_k}
        self._fields: dict[str, object] = {
            "model": model,
            "stream": True,
            "stream_options": {"include_usage": True},
            **({"ignore_eos": True} if spec.ignore_eos else {}),
            **{name: value for name, value in optional.items() if value is not None},
            **spec.extra_body,
        }

    async def send_all(self, prompts: list[Prompt], arrivals: Iterable[float], seconds: float = math.inf) -> None:
        """Release each prompt at its time, or once a slot is free, for at most `seconds`. Wait for all to end."""
        start = perf_counter()
        slots = self._spec.max_concurrency or len(prompts)
        running: set[asyncio.Task[Reply]] = set()
        ended: asyncio.Queue[asyncio.Task[Reply]] = asyncio.Queue()

        def reap(task: asyncio.Task[Reply]) -> None:
            running.remove(task)
            # Our own failure, such as a full disk, ends the run by raising here.
            self._hopeless = task.result().ran_away or self._hopeless

        try:
            for number, (prompt, arrival) in enumerate(zip(prompts, arrivals), 1):
                delay = start + arrival - perf_counter()
                if delay > 0 or number % _BURST == 0:
                    await asyncio.sleep(delay)
                pause = self._released in self._spec.pause_after
                while len(running) >= (1 if pause else slots) or not ended.empty():
                    reap(await ended.get())
                if perf_counter() - start >= seconds or self._hopeless:
                    break
                if pause:
                    await self._pause()
                self._released += 1
                task = asyncio.ensure_future(self._send(prompt))
                task.add_done_callback(ended.put_nowait)
                running.add(task)
            while running:
                reap(await ended.get())
        finally:
            for task in running:
                task.cancel()

    def record(self, phase: str, prompts: list[Prompt], arrivals: Iterable[float]) -> None:
        """Write the requests down before any is timed, for a bug report."""
        self._output.append_sent(
            {"phase": phase, "at": at, "path": self._spec.path, "tokens": prompt.tokens, "body": self._body(prompt)}
            for prompt, at in zip(prompts, arrivals)
        )

    async def _pause(self) -> None:
        self._ledger.paused_after = self._released
        while not self._output.has(f"resume-{self._released}"):
            await asyncio.sleep(0.02)
        self._ledger.paused_after = None

    async def ask(self, check: CheckPrompt) -> str:
        """Return the greedy answer to a check's prompt, which may end where the model likes."""
        self._fields = {**self._fields, "temperature": 0}
        for name in ("ignore_eos", "top_p", "top_k"):
            self._fields.pop(name, None)
        return (await self._send(Prompt(check["prompt"], 0, check["max_tokens"]))).text

    async def ask_unbidden(self, prompt: Prompt) -> Reply:
        """Send a request that the playbook did not ask for, so that the server may refuse it without failing."""
        return await self._send(prompt, optional=True)

    async def _send(self, prompt: Prompt, optional: bool = False) -> Reply:
        request = self._ledger.open(prompt.tokens)
        request.route = self._spec.path
        own = False
        try:
            error = await self._exchange(request, prompt)
        except (WireError, ReplyError) as failure:
            error = str(failure)
        except OSError as failure:
            own = failure.errno in _OWN_ERRORS
            cause = os.strerror(failure.errno) if failure.errno and failure.errno > 0 else str(failure)
            error = f"{'the load generator ran out of resources' if own else 'connection error'}: {cause}"
        if request.reply.http.status not in (None, 200):
            error = f"HTTP {request.reply.http.status}: {error_message(request.reply.error_body) or 'no message'}"
        refused = 400 <= (request.reply.http.status or 0) < 500
        self._ledger.close(request, error, client_error=own, excused=optional and (refused or error == EMPTY))
        return request.reply

    async def _exchange(self, request: SentRequest, prompt: Prompt) -> str | None:
        while True:
            body, reply = self._body(prompt), request.reply
            reply.limit = token_limit(body)
            await self._client.stream(self._spec.path, body, reply.http, reply.feed)
            if not self._drop_refused_fields(reply, body):
                break
            request.restart()
        reply.close()
        asked = max_tokens(body) if body.get("ignore_eos") else None
        error = reply.fault(asked, self._spec.strict_length)
        if error is None:
            if asked is not None and reply.output_tokens < asked:
                self._ledger.note("The server ignores ignore_eos, so some replies are shorter than asked.")
            if "completion_tokens" not in reply.usage:
                self._ledger.note(_NO_USAGE)
        return error

    def _body(self, prompt: Prompt) -> dict[str, object]:
        text = {"messages": [{"role": "user", "content": prompt.text}]} if self._spec.chat else {"prompt": prompt.text}
        salt = {"cache_salt": prompt.cache_salt} if prompt.cache_salt else {}
        return {**text, "max_tokens": prompt.output_tokens, **salt, **self._fields}

    def _drop_refused_fields(self, reply: Reply, body: dict[str, object]) -> bool:
        """Stop sending the optional fields that the server names in a refusal, and say if there were any."""
        if self._spec.strict_length or reply.http.status not in (400, 422):
            return False
        complaint = error_message(reply.error_body)
        refused = [field for field in _OPTIONAL_FIELDS if field in body and field in complaint]
        for field in refused:
            self._fields.pop(field, None)
            self._ledger.note(f"The server refuses {field}, so requests go without it.")
        return bool(refused)
