"""GPU readings from one long-lived nvidia-smi. Starting one each second would cost more than all the other probes."""

from __future__ import annotations

import contextlib
import subprocess
import threading
import time

from ..jobs import Jobs
from .activity import Gpu

QUERY = "index,uuid,utilization.gpu,utilization.memory,memory.used,power.draw,clocks.sm,temperature.gpu"
_FRESH_SECONDS = 3.0
_RETRY_SECONDS = 10.0


def parse(line: str, names: list[str]) -> tuple[str, Gpu] | None:
    """A row of `QUERY`, and which of `names` it is about."""
    cells = [cell.strip() for cell in line.split(",")]
    if len(cells) == 2 + len(Gpu._fields):
        for name in names:
            if name == cells[0] or (not name.isdigit() and cells[1].startswith(name)):
                return name, Gpu(*map(_number, cells[2:]))
    return None


def _number(cell: str) -> float | None:
    try:
        return float(cell)
    except ValueError:
        return None


class Feed:
    def __init__(self, jobs: Jobs, env: dict[str, str], names: list[str]) -> None:
        self.names = names
        self._readings: dict[str, tuple[float, Gpu]] = {}
        self._closed = threading.Event()
        self._child: subprocess.Popen[bytes] | None = None
        if names:
            threading.Thread(target=self._follow, args=(jobs, env), daemon=True).start()

    def latest(self) -> dict[str, Gpu]:
        """Nothing from a driver that has stopped answering: its last reading would pass for work for ever."""
        now = time.monotonic()
        return {name: gpu for name, (then, gpu) in self._readings.copy().items() if now - then < _FRESH_SECONDS}

    def close(self) -> None:
        self._closed.set()
        if child := self._child:
            child.kill()

    def _follow(self, jobs: Jobs, env: dict[str, str]) -> None:
        selection = ["-i", ",".join(self.names)]
        argv = ["nvidia-smi", f"--query-gpu={QUERY}", "--format=csv,noheader,nounits", *selection, "-l", "1"]
        while not self._closed.is_set():
            with contextlib.suppress(OSError), jobs.stream(argv, env) as child:
                self._child = child
                while child.stdout and not self._closed.is_set() and (line := child.stdout.readline()):
                    if row := parse(line.decode(errors="replace"), self.names):
                        self._readings[row[0]] = time.monotonic(), row[1]
            self._closed.wait(_RETRY_SECONDS)
