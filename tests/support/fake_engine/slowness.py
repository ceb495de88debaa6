"""Ways to be slow and healthy.

--fake-slots N                 serve N requests at once, and queue the rest
--fake-prefill SECONDS         for each 1,000 prompt tokens, before the first token
--fake-pause SECONDS           stop answering for that long ...
--fake-pause-at N              ... at request N, or at start-up if N is 0 ...
--fake-pause-with KIND         ... while doing one of WORK below
"""

from __future__ import annotations

import asyncio
import mmap
import os
import subprocess
import sys
import tempfile
import time
from typing import Callable

from .log import log
from .options import Options
from .stats import Stats

_BURN = "import time\nend = time.process_time() + 0.4\nwhile time.process_time() < end: pass"


def _burn(seconds: float) -> None:
    end = time.process_time() + seconds
    while time.process_time() < end:
        pass


def _sleep(step: int, stats: Stats) -> None:
    time.sleep(1)


def _progress_lines(step: int, stats: Stats) -> None:
    log(f"Loading safetensors checkpoint shards: {step}/400")
    time.sleep(3)


def _progress_bar(step: int, stats: Stats) -> None:
    sys.stdout.write(f"\rCapturing CUDA graphs: {step}%|##   |")
    sys.stdout.flush()
    time.sleep(2)


def _announced_compile(step: int, stats: Stats) -> None:
    if step == 0:
        log("Compiling a graph for a new shape")
    _burn(0.4)
    time.sleep(3)


def _compilers(step: int, stats: Stats) -> None:
    subprocess.run([sys.executable, "-c", _BURN], check=True)
    time.sleep(2)


def _disk(step: int, stats: Stats) -> None:
    with tempfile.TemporaryFile(dir="/var/tmp") as file:
        file.write(bytes(24 << 20))
        file.flush()
        os.fsync(file.fileno())
    time.sleep(3)


def _memory(step: int, stats: Stats) -> None:
    for _ in range(8):
        with mmap.mmap(-1, 64 << 20) as pages:
            pages[:: mmap.PAGESIZE] = bytes(len(pages) // mmap.PAGESIZE)
        _burn(0.08)
    time.sleep(3)


def _counters(step: int, stats: Stats) -> None:
    stats.generated_tokens += 1
    time.sleep(2)


def _spin_and_complain(step: int, stats: Stats) -> None:
    """No work at all: what a rank does while it waits for another."""
    log(f"No available shared memory broadcast block found in {step + 1} seconds.")
    _burn(0.3)


def _rendezvous(step: int, stats: Stats) -> None:
    log(f"Waiting for creating a placement group of specs for {step} seconds.")
    time.sleep(0.5)


WORK: dict[str, Callable[[int, Stats], None]] = {
    "sleep": _sleep,
    "lines": _progress_lines,
    "bar": _progress_bar,
    "announced": _announced_compile,
    "compilers": _compilers,
    "disk": _disk,
    "memory": _memory,
    "counters": _counters,
    "spin": _spin_and_complain,
    "rendezvous": _rendezvous,
}


async def pause_if_due(options: Options, stats: Stats, number: int) -> None:
    if options.number("fake-pause-at") != number:
        return

    def work() -> None:
        end, step = time.monotonic() + (options.number("fake-pause") or 0), 0
        while time.monotonic() < end:
            WORK[options.text("fake-pause-with", "sleep")](step, stats)
            step += 1

    await asyncio.to_thread(work)
