"""Who the node's processes run as."""

from __future__ import annotations

import contextlib
import ctypes
import os
import pwd

_PR_SET_KEEPCAPS, _PR_SET_CHILD_SUBREAPER, _PR_CAP_AMBIENT, _AMBIENT_RAISE = 8, 36, 47, 2
_IPC_LOCK, _SYS_PTRACE, _SYS_NICE = 14, 19, 23


def _prctl(*args: int) -> None:
    ctypes.CDLL(None).prctl(*map(ctypes.c_ulong, (*args, 0, 0, 0)[:5]))


def become_subreaper() -> None:
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def become_owner_of(folder: str) -> None:
    """In a container, turn from root into the user who owns the node's folder, so that files on the host are theirs.

    Docker's own `user` option would drop the capabilities that RDMA and py-spy need. Here they are kept as
    ambient capabilities, which every child inherits.
    """
    owner = os.stat(folder)
    if os.getuid() != 0 or owner.st_uid == 0:
        return
    with contextlib.suppress(OSError):
        os.chmod("/root", os.stat("/root").st_mode | 0o055)  # Some images keep their Python there.
        try:
            pwd.getpwuid(owner.st_uid)
        except KeyError:
            with open("/etc/passwd", "a") as file:
                file.write(f"orchestrator:x:{owner.st_uid}:{owner.st_gid}::/tmp:/bin/sh\n")
    with open("/proc/self/status") as file:
        permitted = next(int(line.split()[1], 16) for line in file if line.startswith("CapPrm:"))
    kept = [number for number in (_IPC_LOCK, _SYS_PTRACE, _SYS_NICE) if permitted >> number & 1]
    _prctl(_PR_SET_KEEPCAPS, 1)
    os.setgroups([group for group in os.getgroups() if group != 0])
    os.setgid(owner.st_gid)
    os.setuid(owner.st_uid)
    mask = sum(1 << number for number in kept)
    header, sets = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)(mask, mask, mask)
    ctypes.CDLL(None).capset(header, sets)
    for number in kept:
        _prctl(_PR_CAP_AMBIENT, _AMBIENT_RAISE, number)
