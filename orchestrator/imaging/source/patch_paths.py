"""The file names in a patch's headers, as paths from the top of the repository."""

import codecs
import os
import re

from orchestrator.engines.source import Folders

_QUOTED = rb'"(?:[^"\\]|\\.)*"'


def unquote(name: bytes) -> str:
    """git writes an unusual name as a C string. diff puts a time after a tab, which an editor may make spaces."""
    if quoted := re.match(_QUOTED, name):
        return os.fsdecode(codecs.decode(quoted[0][1:-1], "unicode_escape").encode("latin-1"))
    return os.fsdecode(re.split(rb"\t| +\d{4}-\d\d-\d\d \d\d:", name.rstrip(b"\r\n"))[0])


def quote(name: str) -> bytes:
    return b'"%s"' % re.sub(rb"[^\w./-]", lambda byte: b"\\%03o" % ord(byte[0]), os.fsencode(name))


def git_path(names: bytes) -> str | None:
    """The one path that the rest of a `diff --git` line gives twice, with any pair of prefixes or none."""
    for space in re.finditer(rb" ", names):
        old, new = unquote(names[: space.start()]), unquote(names[space.end() :])
        if old == new:
            return new
        if old.partition("/")[2] == new.partition("/")[2] != "":
            return new.partition("/")[2]
    return None


def plain_path(old: str | None, new: str | None, folders: Folders) -> str:
    """The one file that `diff -u OLD NEW` is about. Either may be a backup, or lie in a copy of the tree."""
    top = {folders.name, *folders.top}
    if old and new:
        (old_top, _, old_rest), (new_top, _, new_rest) = old.partition("/"), new.partition("/")
        if old_top != new_top and old_rest == new_rest != "":
            # Two copies of the package itself, such as vllm.orig and vllm, or two copies of the repository.
            package = folders.name in (old_top, new_top) and old_rest.partition("/")[0] not in top - {"benchmarks"}
            return f"{folders.name}/{new_rest}" if package else _from_top(new_rest, folders)
    paths = [_from_top(name, folders) for name in (new, old) if name]
    return min(paths, key=lambda path: (path.partition("/")[0] not in top, len(path.rpartition("/")[2])))


def rooted(path: str, folders: Folders) -> str:
    """Return the repository's path for a file that may be named as it is installed."""
    return folders.root + path if path.startswith(f"{folders.name}/") else path


def _from_top(name: str, folders: Folders) -> str:
    name = re.sub(r"^(.*/)?(site|dist)-packages/|^(\./)+|^[ab]/", "", name)
    parts = name.split("/")
    if ".." in parts:
        return name
    start = next((index for index, part in enumerate(parts[:-1]) if part in (folders.name, *folders.top)), 0)
    code = [path.split("/")[:1] for path in (folders.package, *folders.kernels)]
    while parts[start] == folders.name and parts[start + 1 : -1][:1] in code:
        start += 1  # The checkout's folder is named like the package.
    return "/".join(parts[start:])
