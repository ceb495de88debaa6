"""What the kernel says about GPUs and memory: Xid errors and OOM kills."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Collection

from ..jobs import Jobs
from ..processes import read_proc

_NOTABLE = re.compile(r"NVRM: |\bXid\b|[Oo]ut of memory|oom[-_](?:kill|reaper)")
_VICTIM = re.compile(r"Killed process (\d+)")


def notable_lines(jobs: Jobs, env: dict[str, str], limit: float) -> list[str]:
    status, output = jobs.run(["dmesg"], env, limit)
    if status != 0:
        raise OSError(output.strip().rpartition("\n")[2] or f"dmesg ended with status {status}")
    return [line for line in output.splitlines() if _NOTABLE.search(line)]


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
