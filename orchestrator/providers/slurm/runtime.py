"""A node that is a step of a Slurm job. Its folder is on the file system that the login node shares."""

import re
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from orchestrator.errors import BedError
from orchestrator.hosts.facts import gather
from orchestrator.hosts.folder import NodeFolder
from orchestrator.hosts.link import SupervisorGoneError
from orchestrator.hosts.pool import Host
from orchestrator.hosts.prefixed import PrefixedShell
from orchestrator.hosts.runtime import NODE_FOLDER, NOT_RUNNING, Fate, Runtime
from orchestrator.hosts.shell import Command, Sink
from orchestrator.hosts.supervisor import Supervisor
from orchestrator.node.wire import NO_SUPERVISOR
from orchestrator.providers.slurm.containers import Entry
from orchestrator.providers.slurm.job import ENDED, Job, step

# The last node to go takes the cluster's folder with it.
_DELETE = """set -e
rm -rf "$1"
for folder in "${1%/*}"/????????.*; do [ ! -d "$folder" ] || exit 0; done
rm -rf "${1%/*}" 2>/dev/null || [ ! -e "${1%/*}/job.json" ]
rmdir "${1%/*/*}" 2>/dev/null || true
"""
_OUT_OF_MEMORY = re.compile(r"srun: error: .*Out Of Memory")


class SlurmRuntime(Runtime):
    def __init__(self, job: Job, folder: NodeFolder, entry: Entry, start_in: str, machine: str = "") -> None:
        super().__init__(folder)
        self.job, self.entry, self._start_in = job, entry, start_in
        self.machine = machine
        """Slurm's name for the host, which is empty until the job starts."""

    def _srun(self, at_once: bool) -> list[str]:
        if not (self.machine and self.job.id):
            raise SupervisorGoneError(f"{self.folder.record['node']}: {self.job.ending() or NOT_RUNNING}.")
        options = [f"--chdir={self._start_in}", *["--unbuffered"] * at_once]
        return [*self.job.login.env, *step(self.job.id, self.job.name, self.machine), *options]

    def reach_host(self, supervisor: Supervisor) -> Host:
        login = self.job.login.host
        shell = PrefixedShell(self.machine, login.shell, self._srun)
        facts = gather(shell, self.folder.record["topology"], login.facts.root, with_hardware=True)
        return Host(shell, replace(facts, hub=login.facts.hub, hf_home=login.facts.hf_home), login.pool)

    def container(self, host: Host) -> Host:
        """Return the node as its processes see it."""
        through = self.job.login.host.shell
        shell = PrefixedShell(self.machine, through, lambda at_once: [*self._srun(at_once), *self.entry.later])
        return replace(host, shell=shell)

    @property
    def inside(self) -> str:
        return NODE_FOLDER if self.entry.first else self.folder.path

    def execute(self, argv: list[str], on_stderr: Sink | None = None) -> Command:
        # Unbuffered output makes the command's a terminal, which a user's piped command must not find.
        piped = argv[: len(start := self.program("exec", "-", write_bytecode=False))] == start
        return self.job.login.host.shell.open([*self._srun(not piped), *self.entry.later, *argv], on_stderr)

    def why_gone(self, status: int | None, errors: str) -> str | None:
        """`srun` exits 1 for its own errors, so only Slurm and the step's log can tell."""
        with suppress(BedError):
            if fate := self.fate(0, False):
                return fate.text
            if ENDED in (log := self._log()):
                said = " ".join(log.partition(ENDED)[0].split())[-400:]
                return NOT_RUNNING + (f" ({said})" if said else "")
            if self.job.ending() is not None:
                return NOT_RUNNING
        return NOT_RUNNING if status == NO_SUPERVISOR else None

    def _log(self) -> str:
        return self.folder.shell.run(["tail", "-n", "5", f"{self.folder.path}/supervisor.log"]).text

    def fate(self, since: float, gone: bool) -> Fate | None:
        if not self.machine:
            return None
        if ending := self.job.ending():
            return Fate(ending)
        if self.job.is_being_preempted():
            return Fate(f"{self.job} was preempted")
        if self._is_lost():
            return Fate(f"{self.job} lost its node {self.machine}")
        if gone and _OUT_OF_MEMORY.search(self._log()):
            return Fate(f"the node ran out of the memory that {self.job} has", out_of_memory=True)
        return None

    def _is_lost(self) -> bool:
        state = self.job.state()
        return bool(state and state.state == "RUNNING" and self.machine and self.machine not in self.job.hosts(state))

    def time_left(self) -> float | None:
        if self.job.deadline and self.job.deadline - time.monotonic() < 3600:
            with suppress(BedError):
                self.job.state()  # The limit may have been raised.
        return self.job.deadline and self.job.deadline - time.monotonic()

    def stop(self, supervisor: Supervisor, grace: float, save_to: Path | None) -> None:
        with suppress(BedError):
            if self.machine and self.job.ending() is None and not self._is_lost():
                super().stop(supervisor, grace, save_to)
                if self.entry.clean_up:
                    self.job.login.host.shell.run([*self._srun(False), *self.entry.clean_up], timeout=120)

    def remove(self, grace: float) -> list[str]:
        return self.job.release()

    def discard(self, save_to: Path | None, keep_folder: bool) -> None:
        if save_to and self.machine:
            self.save_logs(save_to)
        if not keep_folder:
            self.folder.shell.script(f"remove {self.folder.path}", _DELETE, self.folder.path, timeout=600)
