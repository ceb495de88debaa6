"""One `orchestrator` command, in a process of its own that is forked with the product already imported."""

import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from benchmarks.campaign.draw import Injection
from benchmarks.campaign.tripwire import Tripwire
from orchestrator import cli

PATIENCE = 120.0
"""Seconds after which a command has hung."""

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [__name__, "orchestrator.matrix.run", "orchestrator.commands.down", "orchestrator.hosts.container"]
)


@dataclass(frozen=True)
class Ended:
    name: str
    status: int | None
    """None if it hung."""
    output: str


class Controller:
    def __init__(self, folder: Path, name: str, args: Sequence[str], injection: Injection | None = None) -> None:
        self._name = name
        self._log, self._note = folder / f"{name}.log", folder / f"{name}.stopped"
        self._process = _FORKS.Process(target=_main, args=(self._log, self._note, args, injection), daemon=True)
        self._process.start()

    def await_stop(self) -> str | None:
        """The phase in which the tripwire stopped it. None if it ended or hung before."""
        deadline = time.monotonic() + PATIENCE
        while not self.ends_within(0.005) and time.monotonic() < deadline:
            with suppress(OSError):
                if Path(f"/proc/{self._process.pid}/stat").read_text().rpartition(") ")[2].startswith("T"):
                    return self._note.read_text()
        return None

    def send(self, number: signal.Signals) -> None:
        if self._process.pid and self._process.is_alive():
            with suppress(ProcessLookupError):
                os.kill(self._process.pid, number)

    def children(self) -> list[int]:
        lists = Path(f"/proc/{self._process.pid}/task").glob("*/children")
        return [int(pid) for path in lists for pid in path.read_text().split()]

    def ends_within(self, seconds: float) -> bool:
        self._process.join(seconds)
        return not self._process.is_alive()

    def finish(self) -> Ended:
        in_time = self.ends_within(PATIENCE)
        self.send(signal.SIGKILL)
        self._process.join()
        return Ended(self._name, self._process.exitcode if in_time else None, self._log.read_text(errors="replace"))


def _main(log: Path, note: Path, args: Sequence[str], injection: Injection | None) -> None:
    os.chdir(log.parent)
    os.environ.update(ORCHESTRATOR_HOME=str(log.parent / "home"), SSH_AUTH_SOCK="")
    os.environ.pop("GITHUB_STEP_SUMMARY", None)
    with log.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    if injection:
        Tripwire(injection, note).lay()
    sys.argv = ["orchestrator", *args]
    cli.main()
