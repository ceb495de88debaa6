"""Inside the controller: follow its phases, and stop the whole process at the injection's moment."""

import os
import signal
import threading
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.campaign.draw import SCHEDULER_FAULTS, Injection
from orchestrator.cluster import acquire, ray
from orchestrator.hosts.docker_api import DockerClient
from orchestrator.hosts.link import Link
from orchestrator.hosts.local import LocalShell
from orchestrator.hosts.pool import Pool
from orchestrator.hosts.prefixed import PrefixedShell
from orchestrator.hosts.ssh.shell import SshShell
from orchestrator.providers.scheduled.queue import Queue
from orchestrator.serving.load import Loads
from orchestrator.serving.server import Server

_PHASES: list[tuple[str, object, str]] = [
    ("reach", Pool, "reach"),
    ("queue", Queue, "pause"),
    ("nodes", acquire, "start_cluster"),
    ("ray", ray, "start"),
    ("server", Server, "start"),
    ("bench", Loads, "run"),
    ("capture", Server, "capture"),
    ("between", Server, "stop"),
    ("clean-up", acquire, "_release"),
]
_REQUESTS: list[tuple[object, str]] = [(Link, "call"), (SshShell, "open"), (DockerClient, "api")]


class Tripwire:
    """Changes nothing that the controller does. `note` gets the phase that it was in when it stopped."""

    def __init__(self, injection: Injection, note: Path) -> None:
        self._injection, self._note = injection, note
        self._inside: list[tuple[str, int]] = []
        self._visits: Counter[str] = Counter()
        self._steps = 0
        self._scheduled = injection.runtime in SCHEDULER_FAULTS
        self._counting = not self._scheduled or injection.phase != "nodes"
        self._lock = threading.RLock()

    def lay(self) -> None:
        for owner, name in _REQUESTS + [(LocalShell, "open"), (Queue, "pause")] * self._scheduled:
            setattr(owner, name, self._as_step(getattr(owner, name)))
        for phase, owner, name in _PHASES:
            setattr(owner, name, self._as_phase(phase, getattr(owner, name)))
        PrefixedShell.__init__ = self._as_start(PrefixedShell.__init__)  # type: ignore[method-assign]

    def _as_start(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Under a scheduler, the steps of the nodes' start count from the first shell on an allocated node."""

        def begin(*args: Any, **options: Any) -> Any:
            self._counting = True
            return function(*args, **options)

        return begin

    def _as_phase(self, phase: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def follow(*args: Any, **options: Any) -> Any:
            if phase == "server" and args[0].record:  # This cell shares the server of the one before.
                return function(*args, **options)
            with self._lock:
                self._visits[phase] += 1
                self._inside.append((phase, self._visits[phase]))
            try:
                return function(*args, **options)
            finally:
                with self._lock:
                    if self._inside.pop() == (self._injection.phase, self._injection.visit):
                        self._stop(f"after {phase}")

        return follow

    def _as_step(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def count(*args: Any, **options: Any) -> Any:
            injection = self._injection
            with self._lock:
                if self._counting and self._inside[-1:] == [(injection.phase, injection.visit)]:
                    self._steps += 1
                    if self._steps == injection.step:
                        threading.Timer(injection.lag, self._stop).start() if injection.lag else self._stop()
            return function(*args, **options)

        return count

    def _stop(self, where: str = "") -> None:
        with self._lock:
            if not self._note.exists():
                self._note.write_text(where or self._inside[-1][0])
                os.kill(os.getpid(), signal.SIGSTOP)
