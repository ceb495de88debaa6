"""Engines' images are made for root. This module gives another account the parts that an engine writes to."""

from __future__ import annotations

import contextlib
import glob
import os
import pwd
import re
import stat
import sys
from collections.abc import Collection, Iterator, Mapping
from pathlib import PurePosixPath

from .processes import read_proc

_ROOTS_CUBINS = "/root/.cache/flashinfer/cubins"
_NAMES_A_CACHE = re.compile(
    r".*(CACHE|CUBIN|WORKSPACE|EXTENSIONS)(_(DIR|HOME|ROOT|BASE))?|(HF|TORCH|TRITON)_HOME|CUDA_CACHE_PATH"
)


def open_to(uid: int, gid: int) -> None:
    """Run as root, once for each container. Only the container's own layer changes, and never a mount."""
    mounts = mount_points(os.fsdecode(read_proc("self", "mountinfo")))
    with contextlib.suppress(OSError):
        if "/root" not in mounts:
            os.chmod("/root", os.stat("/root").st_mode | 0o055)  # Some images keep their Python there.
    with contextlib.suppress(OSError):
        try:
            pwd.getpwuid(uid)
        except KeyError:
            with open("/etc/passwd", "a") as file:
                file.write(f"orchestrator:x:{uid}:{gid}::/tmp:/bin/sh\n")
    prefixes = {os.path.dirname(os.path.dirname(sys.executable)), sys.base_prefix, "/usr/local"}
    packages = [path for top in prefixes for path in glob.glob(f"{top}/lib/python3*/*-packages/flashinfer_cubin")]
    if not packages and os.path.isdir(_ROOTS_CUBINS):  # The jobs' HOME would hide them.
        os.environ.setdefault("FLASHINFER_CUBIN_DIR", _ROOTS_CUBINS)
    for path in written_paths(packages, os.environ, mounts):
        with contextlib.suppress(OSError):
            if not os.path.lexists(path):
                os.makedirs(path)
            os.lchown(path, uid, gid)


def mount_points(mountinfo: str) -> set[str]:
    """Return all but `/`. The kernel writes a space in a path as an octal escape."""
    points = {line.split(" ")[4] for line in mountinfo.splitlines()} - {"/"}
    return {re.sub(r"\\([0-7]{3})", lambda found: chr(int(found[1], 8)), point) for point in points}


def written_paths(packages: list[str], env: Mapping[str, str], mounts: Collection[str]) -> Iterator[str]:
    """Yield the working folder, and the folders and locks of the packages and of the caches that variables name.

    A closed folder on the way to a cache counts too. Other files are replaced and never rewritten, and a new owner
    would make Docker copy each of them.
    """

    def in_image(path: str) -> bool:
        return path != "/" and not any(f"{path}/".startswith(f"{point}/") for point in mounts)

    if in_image(start := os.path.realpath(env.get("PWD", "/"))):
        yield start
    caches = [path for name, path in env.items() if _NAMES_A_CACHE.fullmatch(name) and path.startswith("/")]
    for top in filter(in_image, map(os.path.realpath, [*packages, *caches])):
        above = map(str, PurePosixPath(top).parents)
        yield from (path for path in above if os.path.isdir(path) and not os.stat(path).st_mode & stat.S_IXOTH)
        if not os.path.exists(top):
            yield top
        for folder, folders, files in os.walk(top):
            folders[:] = [name for name in folders if in_image(f"{folder}/{name}")]
            yield folder
            yield from filter(in_image, (f"{folder}/{name}" for name in files if name.endswith(".lock")))
