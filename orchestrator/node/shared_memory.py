"""Shared memory that our processes leave behind, which would otherwise hold the host's RAM until it reboots."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable

from .processes import Process, read_proc, table

# The names that Python, NCCL, PyTorch and vLLM give to segments of a single job.
_SEGMENT = re.compile(rb" (/dev/shm/(?:psm_|nccl-|torch_|\d+-[^/\s]*-cpushm_)[\w-]+)$", re.M)


def mapped_by(processes: Iterable[Process]) -> set[str]:
    return {path.decode() for process in processes for path in _SEGMENT.findall(read_proc(process.pid, "maps"))}


def remove_unused(segments: set[str]) -> set[str]:
    """Remove those that no process maps any more, and return the others."""
    present = {path for path in segments if os.path.exists(path)}
    in_use = present & mapped_by(table().values()) if present else set()
    for path in present - in_use:
        with contextlib.suppress(OSError):
            os.unlink(path)
    return in_use
