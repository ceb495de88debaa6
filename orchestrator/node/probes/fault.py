"""Freeze or kill one of the engine's processes."""

from __future__ import annotations

import os
import signal

from ..jobs import Jobs
from . import engine
from .engine import Member

_SIGNALS = {"freeze": signal.SIGSTOP, "kill": signal.SIGKILL}


def inject(jobs: Jobs, action: str, job: str | None = None) -> Member:
    if action not in _SIGNALS:
        raise ValueError(f"the fault `{action}` is unknown: use freeze or kill")
    members = [one for one in engine.members(jobs) if job in (None, one.job)]
    if not members:
        raise ValueError(f"there is nothing to {action}: no engine process runs on this node")
    victim = max(members, key=_preference)
    os.kill(victim.process.pid, _SIGNALS[action])
    return victim


def _preference(member: Member) -> tuple[bool, bool, bool, int, str, int]:
    running = member.process.state != "T"
    return (
        member.role == "worker",
        member.role == "engine",
        running,
        member.depth,
        member.rank or "",
        member.process.pid,
    )
