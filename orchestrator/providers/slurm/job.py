"""One cluster's allocation: a job of its own, or steps in a job that the user already has."""

import re
import shlex
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from orchestrator.errors import BedError
from orchestrator.providers.slurm.containers import Entry
from orchestrator.providers.slurm.login import Login

PREFIX = "orchestrator-"
ENDED = "the supervisor has ended with status"
# `%A` is a plain number for an array's task too. Without `--all`, jobs in a hidden partition are left out.
SQUEUE = ("squeue", "--noheader", "--all", "--states=all", "--format=%A|%T|%N|%L|%r|%j|%k")
_LIVE = ("PENDING", "CONFIGURING", "RUNNING", "RESIZING", "SIGNALING")
_FINAL = (
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
)
_ENDINGS = {
    "CANCELLED": "was cancelled",
    "TIMEOUT": "reached its time limit",
    "DEADLINE": "reached its deadline",
    "PREEMPTED": "was preempted",
    "REQUEUED": "was preempted",
    "REQUEUE_HOLD": "was preempted",
    "RESV_DEL_HOLD": "lost its reservation",
    "SUSPENDED": "was suspended",
    "NODE_FAIL": "lost a node",
    "BOOT_FAIL": "got a node that did not boot",
}
_FRESH = 0.5
_RELEASE = 45.0
_VERDICT = 10.0


def job_name(topology: str, cluster: str) -> str:
    """The cluster's id is random, so the name finds this job and no other, even before it has a number."""
    return f"{PREFIX}{topology}-{cluster}"


@dataclass(frozen=True)
class State:
    id: str
    state: str
    nodes: str = ""
    left: str = ""
    reason: str = ""
    name: str = ""
    comment: str = ""

    @classmethod
    def of(cls, fields: Sequence[str]) -> "State":
        return cls(*fields[:7])

    @property
    def holds_nodes(self) -> bool:
        return self.state not in _FINAL

    @property
    def waiting(self) -> str | None:
        if self.state not in ("PENDING", "CONFIGURING"):
            return None
        return self.state.lower() if self.reason in ("", "None") else self.reason

    @property
    def seconds_left(self) -> float | None:
        if not (found := re.fullmatch(r"(?:(?:([0-9]+)-)?([0-9]+):)?([0-9]+):([0-9]+)", self.left)):
            return None
        days, hours, minutes, seconds = (int(part or 0) for part in found.groups())
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def step(job: str, name: str, host: str) -> list[str]:
    """Return `srun` for one task that shares all that the job has on the host."""
    shape = ["--overlap", "--nodes=1", "--ntasks=1", "--mpi=none", "--cpu-bind=none", "--propagate=NONE", "--quiet"]
    return ["srun", f"--jobid={job}", f"--job-name={name}", f"--nodelist={host}", *shape]


def batch_script(name: str, start_in: str, supervisors: Mapping[str, tuple[Entry, Sequence[str]]]) -> str:
    """Return the job's script, which runs in the cluster's folder. It ends when the supervisors have, freeing the job.

    `supervisors` has, by the name of each node's folder, its container and its command.
    """
    srun = shlex.join(step("\0SLURM_JOB_ID\0", name, "\0host\0"))
    srun = re.sub("\0(\\w+)\0", r"""'"$\1"'""", srun) + f" --chdir={shlex.quote(start_in)}"
    # A step would take a count of the whole job's GPUs for its own.
    lines = [
        "#!/bin/sh",
        "unset SLURM_GPUS",
        'scontrol show hostnames "$SLURM_JOB_NODELIST" >hosts',
        "set -- $(cat hosts)",
    ]
    for folder, (entry, argv) in supervisors.items():
        run = f"{srun} {shlex.join([*entry.first, *argv])}; echo {ENDED} $?"
        clean = f"; {srun} {shlex.join(entry.clean_up)}" if entry.clean_up else ""
        lines += ["host=$1; shift", f"{{ {run}{clean}; }} </dev/null >>{shlex.quote(folder)}/supervisor.log 2>&1 &"]
    return "\n".join([*lines, "wait", ""])


class Job:
    def __init__(self, login: Login, name: str, folder: str, borrowed: str | None) -> None:
        self.login, self.name, self.folder = login, name, folder
        self.borrowed = borrowed
        """The user's own job, which we never end."""
        self.id = borrowed or ""
        self.deadline: float | None = None
        self._seen: tuple[float, State | None] = (-_FRESH, None)
        self._ending: str | None = None
        self._left: list[str] | None = None
        self._lock = threading.RLock()

    def __str__(self) -> str:
        return f"Slurm job {self.id or self.name}"

    def note(self, state: State | None) -> None:
        self._seen = (time.monotonic(), state)
        if state:
            self.id = state.id
            left = state.seconds_left if state.state == "RUNNING" else None
            self.deadline = None if left is None else time.monotonic() + left

    def state(self, fresh: bool = False) -> State | None:
        """Return None once Slurm has forgotten the job. The nodes share one answer, to spare its controller."""
        with self._lock:
            if fresh or time.monotonic() - self._seen[0] > _FRESH:
                mine = [*SQUEUE, f"--user={self.login.user}"]
                lines = self.login.ask(*mine, *([] if self.borrowed else [f"--name={self.name}"]))
                self.note(next((State.of(one) for one in lines if one[0] == (self.borrowed or one[0])), None))
            return self._seen[1]

    def hosts(self, state: State) -> list[str]:
        if not re.search(r"[\[,]", state.nodes):
            return [state.nodes]
        return [line[0] for line in self.login.ask("scontrol", "show", "hostnames", state.nodes)]

    def ending(self) -> str | None:
        """Return None while the job lives. Otherwise say what Slurm did to it, or nothing if it ended by itself."""
        with self._lock:
            deadline = time.monotonic() + _VERDICT
            while self._ending is None and not ((state := self.state()) and state.state in _LIVE):
                word = state.state if state else "COMPLETING"
                if word == "COMPLETING":  # That hides the outcome, which the accounts may already have.
                    word = "TIMEOUT" if state and state.reason == "TimeLimit" else self._accounted()
                if word or not state or time.monotonic() > deadline:
                    self._ending = (
                        f"{self} {_ENDINGS[word]}" if word in _ENDINGS else "" if word else f"{self} has ended"
                    )
                else:
                    time.sleep(_FRESH)
            return self._ending

    def is_being_preempted(self) -> bool:
        """A job with a grace time gets its SIGTERM, and then still reads as running, or as completed."""
        return bool(
            self.id and re.search(r"\bPreemptTime=[0-9]", self.login.run(["scontrol", "show", "job", self.id]).text)
        )

    def _accounted(self) -> str:
        with suppress(BedError):  # A site may keep no accounts.
            which = f"--jobs={self.id}" if self.id else f"--name={self.name}"
            for (state,) in self.login.ask("sacct", "-XnP", "--format=State", "--starttime=now-30days", which):
                if (word := state.split()[0]) not in _LIVE:
                    return word
        return ""

    def release(self) -> list[str]:
        """End the job, or our steps in the user's, once for all nodes. Return what is still there."""
        with self._lock:
            if self._left is None:
                deadline, cancelled = time.monotonic() + _RELEASE, set[str]()
                while (left := self._running()) and time.monotonic() < deadline:
                    new = [one for one in left if one not in cancelled]
                    if new and not self.login.run(["scancel", *new]).status:
                        cancelled.update(new)
                    time.sleep(min(1, 0.1 + (time.monotonic() + _RELEASE - deadline) / 5))
                self._left = [f"Slurm {'step' if self.borrowed else 'job'} {one}" for one in left]
            return self._left

    def _running(self) -> list[str]:
        state = self.state(fresh=True)
        if not (state and state.holds_nodes):
            return []
        if not self.borrowed:
            return [state.id]
        steps = self.login.ask("squeue", "--noheader", "--all", "--steps", f"--jobs={self.id}", "--format=%i|%j")
        return [fields[0] for fields in steps if fields[1:] == [self.name]]
