"""Who the node's processes run as, and with which limits."""

from __future__ import annotations

import contextlib
import ctypes
import os
import resource

from .processes import read_proc

GROUPS, ROOT_ACCESS = "ORCHESTRATOR_GROUPS", "ORCHESTRATOR_ROOT_ACCESS"
"""A container's variables for the account's groups on the host, and for the topology's `root_access`."""
SYSLOG = 34
_PR_SET_KEEPCAPS, _PR_SET_CHILD_SUBREAPER, _PR_CAP_AMBIENT, _AMBIENT_RAISE = 8, 36, 47, 2
_DAC_OVERRIDE, _FOWNER, _IPC_LOCK, _SYS_PTRACE, _SYS_NICE = 1, 3, 14, 19, 23
# Some hosts allow a billion, and a program that closes every possible descriptor then takes minutes to start.
_OPEN_FILES = 1 << 20


def _prctl(*args: int) -> None:
    ctypes.CDLL(None).prctl(*map(ctypes.c_ulong, (*args, 0, 0, 0)[:5]))


def become_subreaper() -> None:
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def raise_file_limit() -> None:
    """Docker 29 and most logins allow 1,024 open files, which `ray start` uses up on a host with many cores."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILES)), hard))


def holds(capability: int) -> bool:
    mask = read_proc("self", "status").partition(b"CapPrm:")[2].split()[0]
    return bool(int(mask, 16) >> capability & 1)


def become_owner_of(folder: str, first: bool = False) -> None:
    """In a container, turn from root into the user who owns the node's folder, so that files on the host are theirs.

    Docker's own `user` option would drop the capabilities that RDMA and py-spy need. Here they are kept as
    ambient capabilities, which every child inherits. SYSLOG stays with this process alone.
    The container's `first` process also readies the image for that user.
    """
    owner = os.stat(folder)
    groups, root_access = os.environ.pop(GROUPS, ""), os.environ.pop(ROOT_ACCESS, "")
    if os.getuid() != 0 or owner.st_uid == 0:
        return
    if first:
        from . import image

        image.open_to(owner.st_uid, owner.st_gid)
    wanted = (_IPC_LOCK, _SYS_PTRACE, _SYS_NICE, *((_DAC_OVERRIDE, _FOWNER) if root_access else ()))
    kept = list(filter(holds, wanted))
    inherited, own = sum(1 << number for number in kept), holds(SYSLOG) << SYSLOG - 32
    _prctl(_PR_SET_KEEPCAPS, 1)
    os.setgroups(sorted({*os.getgroups()} - {0} | {*map(int, groups.split())}))
    os.setgid(owner.st_gid)
    os.setuid(owner.st_uid)
    # The effective, permitted and inheritable sets, for capabilities 0 to 31 and then for the rest.
    sets = (ctypes.c_uint32 * 6)(inherited, inherited, inherited, own, own, 0)
    ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(0x20080522, 0), sets)
    for number in kept:
        _prctl(_PR_CAP_AMBIENT, _AMBIENT_RAISE, number)
