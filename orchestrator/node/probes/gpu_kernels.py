"""Name the GPU kernels of a failed engine from CUDA core dumps.

The driver writes a dump by itself when a kernel faults. One that is asked for ends the process's work on the GPU.
"""

from __future__ import annotations

import contextlib
import ctypes
import glob
import os
import re
import time
from collections.abc import Collection

from .. import processes
from ..protocol import GpuProcess, KernelName
from . import core_dump, dump_files, engine
from .context import CaptureContext

_PAUSE = 0.1


def gather(context: CaptureContext, pids: Collection[int], ask: bool) -> list[GpuProcess]:
    """Read the dumps of the attempt's processes. With `ask`, each one that uses a GPU first makes one."""
    members = {one.process.pid: one for one in engine.members(context.jobs)}
    unseen = [int(path.rpartition(".")[2]) for path in _own_dumps(context.jobs.folder)]  # A short life escapes `pids`.
    waiting = {pid for pid in {*pids, *members, *unseen} if _files(context, "CUDA_COREDUMP_FILE", pid)}
    for pid in members.keys() - waiting if ask else ():
        if processes.state(pid) != "T" and any(map(dump_files.ask, _files(context, "CUDA_COREDUMP_PIPE", pid))):
            waiting.add(pid)
    found: dict[int, GpuProcess] = {}
    while waiting:
        for pid in sorted(waiting):
            found[pid] = _describe(context, pid, members[pid].rank if pid in members else None)
        waiting = {pid for pid in waiting if found[pid]["error"] and processes.state(pid) and context.left() > _PAUSE}
        time.sleep(_PAUSE if waiting else 0)
    discard_dumps(context.jobs.folder)
    return list(found.values())


def discard_dumps(folder: str) -> None:
    """Each takes 100 MB or more. Dumps that the user has directed elsewhere stay."""
    for path in _own_dumps(folder):
        with contextlib.suppress(OSError):
            os.unlink(path)


def _own_dumps(folder: str) -> list[str]:
    paths = glob.glob(os.path.join(glob.escape(folder), f"{dump_files.CORE}*"))
    return [path for path in paths if path.rpartition(".")[2].isdigit()]


def _files(context: CaptureContext, variable: str, pid: int) -> list[str]:
    """Find a process's files by the driver's pattern. One without `%p` could be any process's, of any time."""
    pattern = context.env.get(variable, "")
    if "%p" not in pattern:
        return []
    return sorted(glob.glob(re.sub("%[ht]", "*", glob.escape(pattern).replace("%p", str(pid)))), key=os.path.getmtime)


def _describe(context: CaptureContext, pid: int, rank: str | None) -> GpuProcess:
    described = GpuProcess(pid=pid, rank=rank, running=[], faulted=[], error=None)
    try:
        if not (files := _files(context, "CUDA_COREDUMP_FILE", pid)):
            raise ValueError("the driver wrote no core dump within `timeouts.capture`")
        symbols = core_dump.read(files[-1])
        described["running"], described["faulted"] = (list(map(_named, names)) for names in symbols)
    except (OSError, ValueError) as error:
        described["error"] = context.masked(str(error))
    return described


def _named(symbol: str) -> KernelName:
    """Add the name as C++ writes it. The C++ library is there wherever torch is."""
    text = None
    with contextlib.suppress(OSError):
        demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
        demangle.restype = ctypes.c_char_p
        text = demangle(symbol.encode(), None, None, None) if symbol.startswith("_Z") else None
    return KernelName(symbol=symbol, name=text.decode(errors="replace") if text else symbol)
