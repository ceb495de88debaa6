"""What the kernel says about GPUs and memory: Xid errors and OOM kills."""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
from collections.abc import Collection

from .. import identity
from ..jobs import Jobs
from ..processes import read_proc

_NOTABLE = re.compile(r"NVRM: |\bXid\b|[Oo]ut of memory|oom[-_](?:kill|reaper)")
_VICTIM = re.compile(r"Killed process (\d+)")
_READ_ALL, _SIZE_BUFFER = 3, 10


def notable_lines(jobs: Jobs, env: dict[str, str], limit: float) -> list[str]:
    # In a container the supervisor has the right to read the log, and no program that it starts has.
    log = _read_log() if os.getuid() and identity.holds(identity.SYSLOG) else _dmesg(jobs, env, limit)
    return [line for line in log.splitlines() if _NOTABLE.search(line)]


def _read_log() -> str:
    klogctl = ctypes.CDLL(None, use_errno=True).klogctl
    buffer = ctypes.create_string_buffer(2 * max(klogctl(_SIZE_BUFFER, None, 0), 1))  # Each line gains a prefix.
    if (size := klogctl(_READ_ALL, buffer, len(buffer))) < 0:
        raise OSError(f"the kernel's log cannot be read: {os.strerror(ctypes.get_errno())}")
    return re.sub(r"(?m)^<\d+>", "", buffer.raw[:size].decode(errors="replace"))


def _dmesg(jobs: Jobs, env: dict[str, str], limit: float) -> str:
    status, output = jobs.run(["dmesg"], env, limit)
    if status != 0:
        raise OSError(output.strip().rpartition("\n")[2] or f"dmesg ended with status {status}")
    return output


def kills_among(lines: list[str], pids: Collection[int]) -> int:
    return len({int(found[1]) for found in map(_VICTIM.search, lines) if found and int(found[1]) in pids})


def cgroup_kills() -> int | None:
    """The OOM kills so far in this process's memory cgroup."""
    for path in counter_files(read_proc("self", "cgroup").decode(), os.fsdecode(read_proc("self", "mountinfo"))):
        with contextlib.suppress(OSError), open(path) as file:
            if found := re.search(r"^oom_kill (\d+)", file.read(), re.MULTILINE):
                return int(found[1])
    return None


def counter_files(cgroups: str, mounts: str) -> list[str]:
    """Where that count may be, under either version of cgroups."""
    groups = {name: path for names, path in re.findall(r"\d+:([^:]*):(.*)", cgroups) for name in names.split(",")}
    files = []
    for root, point, kind, options in re.findall(r"(?m)^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S+ (\S+)", mounts):
        controller, file = ("", "memory.events") if kind == "cgroup2" else ("memory", "memory.oom_control")
        if controller in groups and controller in ("", *options.split(",")):
            inside = os.path.relpath(groups[controller], root)
            if not inside.startswith(".."):
                files.append(os.path.normpath(os.path.join(point, inside, file)))
    return files
