"""Sample a node each second: a row of telemetry, and the signs of work."""

from __future__ import annotations

import contextlib
import os
import threading
import time
import traceback
from collections.abc import Callable

from .. import processes
from ..jobs import Jobs
from . import engine, kernel, rdma, usage
from .activity import Activity, Gpu, Sample, advance, any_spins, cores
from .gpu import Feed

INTERVAL = 1.0
_HOST_COLUMNS = ("time", "cpu_percent", "rss_mib", "host_available_mib", "server_mib")
_GPU_COLUMNS = ("use_percent", "bus_percent", "memory_mib", "power_w", "sm_mhz", "temperature_c")


class Watch:
    """One telemetry file. It takes over the GPU feed and the signs of work from the watch before it."""

    def __init__(
        self,
        jobs: Jobs,
        env: dict[str, str],
        path: str,
        gpus: list[str],
        previous: Watch | None,
        on_sample: Callable[[], None],
    ) -> None:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        self.path, self.gpus = path, gpus
        self.activity: Activity = previous.activity if previous else Activity()
        self.pids: set[int] = set()
        """Every process that the jobs have had."""
        self._on_sample = on_sample
        self.earlier_kills = kernel.cgroup_kills()
        self.earlier_lines: set[str] = set()
        self.begun = threading.Event()
        self._jobs = jobs
        self._stopped = threading.Event()
        if previous:
            previous.stop(keep_feed=previous.gpus == gpus)
        self._feed: Feed = previous._feed if previous and previous.gpus == gpus else Feed(jobs, env, gpus)
        threading.Thread(target=self._run, daemon=True).start()
        threading.Thread(target=self._note_kernel_log, args=(env,), daemon=True).start()

    def stop(self, keep_feed: bool = False) -> None:
        self._stopped.set()
        if not keep_feed:
            self._feed.close()

    def sees_a_spin(self) -> bool:
        return any_spins(self.activity, self._feed.latest())

    def _note_kernel_log(self, env: dict[str, str]) -> None:
        with contextlib.suppress(OSError):
            self.earlier_lines = set(kernel.notable_lines(self._jobs, env, 10))

    def _run(self) -> None:
        ports = rdma.ports()
        before: tuple[Sample, Sample] | None = None
        complained = False
        while True:
            began = time.monotonic()
            try:
                ours, everything = self._sample()
                if before:
                    self.activity = advance(self.activity, before[0], ours)
                cpu = 100 * cores(before[1], everything) if before else None
                before = ours, everything
                self._append(ports, cpu, everything, ours)
            except Exception:
                if not complained:
                    with contextlib.suppress(OSError):
                        traceback.print_exc()
                complained = True
            self.begun.set()
            if self._stopped.wait(max(INTERVAL / 2, began + INTERVAL - time.monotonic())):
                return

    def _sample(self) -> tuple[Sample, Sample]:
        """Of the engine, and of all the jobs."""
        now, table, gpus = time.monotonic(), processes.table(), self._feed.latest()
        family = engine.family(self._jobs, table, idle=True)
        used = usage.of({*family, *self._jobs.members(list(self._jobs.jobs), table=table)})
        self.pids.update(used)
        self._on_sample()
        ours = {one.pid: used[one.pid] for one in family if one.pid in used}
        return Sample(now, ours, gpus, usage.logged(family), self._jobs.asked), Sample(now, used, gpus)

    def _append(self, ports: dict[str, str], cpu: float | None, sample: Sample, server: Sample) -> None:
        available = usage.available_memory()
        rss = sum(one.rss for one in sample.processes.values())
        cells: list[float | None] = [time.time(), cpu, rss >> 20, None if available is None else available >> 20]
        cells.append(sum(one.rss for one in server.processes.values()) >> 20)
        header = list(_HOST_COLUMNS)
        for number, name in enumerate(self.gpus):
            header += [f"gpu{number}_{column}" for column in _GPU_COLUMNS]
            cells += sample.gpus.get(name, Gpu())
        for name, folder in ports.items():
            header += [f"rdma_{name}_sent_bytes", f"rdma_{name}_received_bytes"]
            cells += rdma.traffic(folder)
        if not self._stopped.is_set():
            with open(self.path, "a") as file:
                file.write(("" if file.tell() else ",".join(header) + "\n") + ",".join(map(_cell, cells)) + "\n")


def _cell(value: float | None) -> str:
    return "" if value is None else str(round(value, 2)).removesuffix(".0")
