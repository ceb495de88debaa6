"""One benchmark run, from its spec file to its result."""

from __future__ import annotations

import asyncio
import contextlib
import math
import os
import resource
import signal
import time
from itertools import repeat
from typing import Any

from . import loop, schedule
from .client import Client
from .ledger import Ledger
from .output import Output
from .prompts import Writer
from .sender import Sender
from .spec import Spec, load
from .tokenizer import Tokenizer

FORMAT = 1
_PROGRESS_INTERVAL = 0.25


def main(spec_path: str, out_dir: str) -> int:
    """Run the benchmark, writing requests.jsonl, progress.json and bench.json to `out_dir`.

    Returns 0 whatever the requests did, also when SIGTERM or SIGINT ends the run early.
    """
    spec = load(spec_path)
    _raise_file_limit()
    with contextlib.closing(Output(out_dir)) as output:
        loop.run(_Run(spec, output).supervise())
    return 0


class _Run:
    def __init__(self, spec: Spec, output: Output) -> None:
        key = (os.environ.get("VLLM_API_KEY") or os.environ.get("OPENAI_API_KEY") or "").strip() or None
        self._spec, self._output = spec, output
        self._client = Client(spec.host, spec.port, key)
        self._ledger = Ledger(spec.num_warmups + spec.num_prompts, key, output.append_request)
        self._model = spec.model
        self._exact = False
        self._duration = self._cpu = 0.0

    async def supervise(self) -> None:
        """Report progress until the work ends or a signal stops it, then write the result."""
        work = asyncio.ensure_future(self._work())
        for number in (signal.SIGTERM, signal.SIGINT):
            with contextlib.suppress(RuntimeError):  # Only the main thread can take signals.
                asyncio.get_running_loop().add_signal_handler(number, work.cancel)
        while not work.done():
            self._output.replace("progress.json", self._ledger.progress())
            await asyncio.wait([work], timeout=_PROGRESS_INTERVAL)
        if not work.cancelled():
            work.result()
        self._ledger.abandon_open()
        self._ledger.phase = "done"
        self._output.replace("bench.json", self._result(finished=not work.cancelled()))
        self._output.replace("progress.json", self._ledger.progress())

    async def _work(self) -> None:
        spec, ledger, client = self._spec, self._ledger, self._client
        try:
            model = self._model = spec.model or _first_model(await client.ask("/v1/models"))
            ledger.step()
            writer = Writer(spec, Tokenizer(client, model, spec.extra_body, ledger.step), ledger)
            warmups, prompts = await writer.write()
        finally:
            client.close_idle()
        self._exact = writer.exact
        sender, arrivals = Sender(spec, model, client, ledger), schedule.arrivals(spec)

        ledger.phase = "warmup"
        await sender.send_all(warmups, repeat(0.0))

        ledger.phase = "main"
        start, cpu = time.perf_counter(), time.process_time()
        try:
            await sender.send_all(prompts, arrivals)
        finally:
            self._duration, self._cpu = time.perf_counter() - start, time.process_time() - cpu

    def _result(self, finished: bool) -> dict[str, Any]:
        spec, ledger = self._spec, self._ledger
        return {
            "format": FORMAT,
            "date": time.strftime("%Y%m%d-%H%M%S"),
            "backend": spec.backend,
            "endpoint_type": spec.backend,
            "label": None,
            "model_id": self._model,
            "tokenizer_id": self._model,
            "num_prompts": spec.num_prompts,
            "request_rate": "inf" if math.isinf(spec.request_rate) else spec.request_rate,
            "burstiness": "inf" if math.isinf(spec.burstiness) else spec.burstiness,
            "max_concurrency": spec.max_concurrency,
            **ledger.metrics.summary(self._duration, ledger.failed["main"], spec.metric_percentiles),
            "finished": finished,
            "warmup_failed": ledger.failed["warmup"],
            "prompt_lengths": "exact" if self._exact else "approximate",
            "notes": ledger.notes,
            "first_error": ledger.first_error,
            "client_cpu_share": self._cpu / self._duration if self._duration else 0.0,
        }


def _first_model(listing: dict[str, Any]) -> str:
    try:
        return str(listing["data"][0]["id"])
    except (LookupError, TypeError):
        return "default"


def _raise_file_limit() -> None:
    """Each open request takes a descriptor, and the usual soft limit is 1024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 1 << 20 if hard == resource.RLIM_INFINITY else hard
    if 0 <= soft < wanted:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
