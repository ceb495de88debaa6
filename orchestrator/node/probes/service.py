"""The probes' state in one supervisor. No lock here is one that a poll, a stop or a shutdown waits for."""

from __future__ import annotations

import contextlib
import json
import os
import threading
import time
from typing import cast

from ..files import Files
from ..jobs import Jobs
from ..protocol import Activity, Captured, Kernels, Victim
from . import fault, gpu_kernels
from .capture import MARGIN, Capture
from .context import CaptureContext
from .roster import Roster
from .watch import Watch

_FIRST_ROW_PATIENCE = 1.0


class ProbeService:
    """A request that cannot be met raises ValueError."""

    def __init__(self, jobs: Jobs, files: Files, contained: bool) -> None:
        self._jobs, self._files, self._contained = jobs, files, contained
        self.roster = Roster(jobs)
        self._watch: Watch | None = None
        self._faults: dict[str, Victim] = {}
        self._kernels: dict[str, Kernels] = {}
        self._switching, self._capturing, self._injecting = threading.Lock(), threading.Lock(), threading.Lock()

    def watch(self, file: str, gpus: list[str], env: dict[str, str]) -> None:
        path = self._inside(file)
        with self._switching:
            watch = self._watch
            if watch is None or (watch.path, watch.gpus) != (path, gpus):
                watch = self._watch = Watch(self._jobs, env, path, gpus, watch, lambda: self.roster.update())
        watch.begun.wait(_FIRST_ROW_PATIENCE)

    def stop_watching(self) -> None:
        watch, self._watch = self._watch, None
        if watch:
            watch.stop()

    def forget_server(self) -> None:
        gpu_kernels.discard_dumps(self._jobs.folder)
        self.roster = Roster(self._jobs)

    def activity(self) -> Activity:
        watch = self._watch
        if not watch:
            return {}
        masked = {kind: list(map(self._masked, names)) for kind, names in self.roster.report().items()}
        return cast(Activity, {**watch.activity.ages(time.monotonic()), **masked})

    def _masked(self, text: str) -> str:
        return self._files.mask(text.encode()).decode(errors="replace")

    def capture(self, folder: str, limit: float, env: dict[str, str], gently: bool, hung: bool) -> Captured:
        """A folder is captured once, and one at a time, since a process can have only one tracer."""
        context = self._context(folder, limit, env)
        with self._capturing:
            with contextlib.suppress(OSError, ValueError), open(os.path.join(context.folder, "capture.json")) as file:
                return cast(Captured, json.load(file))
            return Capture(context, self._watch, self._contained).take(gently, hung)

    def kernels(self, folder: str, limit: float, env: dict[str, str], ask: bool) -> Kernels:
        """The answer is remembered, since the dumps are gone afterwards."""
        context, watch = self._context(folder, limit, env), self._watch
        with self._capturing:
            if folder not in self._kernels:
                spinning, pids = (watch.sees_a_spin(), set(watch.pids)) if watch else (False, set())
                found = gpu_kernels.gather(context, pids, ask and spinning)
                self._kernels = {folder: Kernels(spinning=spinning, processes=found)}
            return self._kernels[folder]

    def _context(self, folder: str, limit: float, env: dict[str, str]) -> CaptureContext:
        deadline = time.monotonic() + limit - MARGIN
        return CaptureContext(self._jobs, env, self._inside(folder), deadline, self._files.mask)

    def fault(self, action: str, token: str, job: str | None = None) -> Victim:
        with self._injecting:
            if token not in self._faults:
                victim = fault.inject(self._jobs, action, job)
                self._faults[token] = {"pid": victim.process.pid, "title": self._masked(victim.title)[:300]}
            return self._faults[token]

    def _inside(self, name: str) -> str:
        folder = os.path.abspath(self._jobs.folder)
        path = os.path.normpath(os.path.join(folder, name))
        if not path.startswith(folder + os.sep):
            raise ValueError(f"{name} is not inside the node's folder")
        return path
