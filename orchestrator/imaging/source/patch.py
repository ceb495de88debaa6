"""Cut a patch, as editors and mail leave it, into one change for each file, in the form that `git apply` takes."""

import base64
import hashlib
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.engines import DEFAULT
from orchestrator.engines.source import Folders
from orchestrator.errors import InputError
from orchestrator.imaging.source.kinds import stays_inside
from orchestrator.imaging.source.patch_paths import git_path, plain_path, quote, rooted, unquote
from orchestrator.text import decode

MAX_BYTES = 32 << 20
MAX_LINES = 1_000_000
MAX_BINARY_BYTES = 128 << 20

_LINE = re.compile(rb"(.*)\n(?:\\.*\n)?")
_HUNK = re.compile(rb"\n*(@@ -\d{1,9}(?:,(\d{1,9}))? \+\d{1,9}(?:,(\d{1,9}))? @@).*\n")
_HEADER = re.compile(
    rb"(?:diff --git (?P<names>.*)\n"
    rb"(?P<facts>(?:(?:(?:old|new|deleted) (?:file )?mode|rename|copy|(?:\w*similarity )?index) .*\n)*))?"
    rb"(?:--- (?P<old>.*)\n\+\+\+ (?P<new>.*)\n)?"
    rb"(?P<binary>GIT binary patch\n(?:(?:literal|delta) \d{1,20}\n(?:\S+\n)*\n?)*|(?(names)Binary files .*\n))?"
)
# `diff -N` dates a missing file at the epoch, in local time.
_MISSING = re.compile(rb"/dev/null(\s|$)|.*\t(1970-01-01|1969-12-31) \d\d:\d\d:00(\.0+)? [-+]\d{4}")
# git would pass over these lines, and so apply only a part of the patch.
_NOT_TO_SKIP = {
    rb"@@ -\d": "this hunk is garbled, or follows neither a file's names nor another hunk",
    rb"diff --(cc|combined) ": "this is the combined diff of a merge",
    rb"(?!.*__pycache__)(Binary files .* differ$|Only in .*: )": "diff left this file's contents out",
}


class _Malformed(Exception):
    """The offset of a fault in the patch, and the fault."""

    remedy = "Make the patch again with `git diff --binary`"


class _TooLarge(_Malformed):
    remedy = "Leave them out"


@dataclass(frozen=True)
class FileChange:
    old: str | None
    """None for a new file."""
    new: str | None
    """None for a deleted one."""
    header: bytes
    """With paths from the top of the repository."""
    body: bytes
    commit: int
    """Which commit of a series it is in."""

    @property
    def paths(self) -> list[str]:
        return [path for path in dict.fromkeys((self.old, self.new)) if path is not None]


@dataclass(frozen=True)
class Patch:
    name: str
    sha256: str
    changes: tuple[FileChange, ...]
    text: bytes = field(default=b"", repr=False, compare=False)

    @property
    def paths(self) -> set[str]:
        return {path for change in self.changes for path in change.paths}

    @property
    def lock(self) -> dict[str, str]:
        return {"name": Path(self.name).name, "sha256": self.sha256}


def read_patches(paths: tuple[str, ...], folders: Folders = DEFAULT.source.folders) -> list[Patch]:
    patches, problems = [], []
    for path in paths:
        try:
            with open(path, "rb") as file:
                data = file.read(MAX_BYTES + 1)
            if len(data) > MAX_BYTES:
                raise InputError(f"{path}: the patch is larger than the limit of 32 MiB. Split it, or use `source`.")
            if data.count(b"\n") > MAX_LINES:
                raise InputError(
                    f"{path}: the patch passes the limit of {MAX_LINES:,} lines. Split it, or use `source`."
                )
            patches.append(parse_patch(path, data, folders))
        except OSError as error:
            problems.append(f"{path}: the patch cannot be read: {error.strerror}. Check the path in `patches`.")
        except InputError as error:
            problems += error.problems
    if problems:
        raise InputError(problems)
    return patches


def parse_patch(name: str, data: bytes, folders: Folders = DEFAULT.source.folders) -> Patch:
    text = _as_written(name, data)
    try:
        changes = tuple(_changes(text, folders))
    except _Malformed as error:
        line = text.count(b"\n", 0, min(error.args[0], len(text) - 1)) + 1
        raise InputError(f"{name}:{line}: {error.args[1]}. {error.remedy}.") from None
    if not changes:
        raise InputError(f"{name}: there is no unified diff in it. Make it with `git diff` or `diff -u`.")
    if outside := [path for change in changes for path in change.paths if not stays_inside(path)]:
        raise InputError(
            f"{name}: `{outside[0]}` is not a path inside the repository. Make the patch at the top of a checkout."
        )
    if submodules := [change.paths[0] for change in changes if b" 160000\n" in change.header]:
        raise InputError(f"{name}: {submodules[0]} is a submodule. Leave it out of the patch.")
    return Patch(name, hashlib.sha256(data).hexdigest(), changes, text)


def _as_written(name: str, data: bytes) -> bytes:
    """Undo what an editor did to the patch. Bytes that are not UTF-8 belong to the patched files, and stay."""
    data = decode(data, name, "surrogateescape").encode(errors="surrogateescape")
    # A diff of a CRLF file has LF after its own headers, so these tell the two apart.
    if re.search(rb"(?m)^(diff --git|@@ -\d+(,\d+)? \+\d+(,\d+)? @@).*\r$", data):
        data = data.replace(b"\r\n", b"\n")
    return data if data.endswith(b"\n") else data + b"\n"


def _changes(text: bytes, folders: Folders) -> Iterator[FileChange]:
    at = commit = unpacked = 0
    while line := _LINE.match(text, at):
        found = _HEADER.match(text, at)
        if found and (found["names"] or found["old"]):
            old, new, header = _renamed(found, folders)
            hunks, at = _hunks(text, found.end())
            if (unpacked := unpacked + _unpacked_size(found)) > MAX_BINARY_BYTES:
                raise _TooLarge(at, "its binary files unpack to more than the limit of 128 MiB")
            yield FileChange(old, new, header, found["binary"] or hunks, commit)
            continue
        for pattern, fault in _NOT_TO_SKIP.items():
            if re.match(pattern, line[1]):
                raise _Malformed(at, fault)
        commit += bool(re.match(rb"(From|commit) [0-9a-f]{40}", line[1]))
        at = line.end()


def _renamed(found: re.Match[bytes], folders: Folders) -> tuple[str | None, str | None, bytes]:
    """Return a header's old and new paths from the top of the repository, and the header with those paths."""
    if (found["old"] or b"").endswith(b" "):  # git puts a tab after a name that has a space.
        raise _Malformed(found.start("old"), "spaces were added to the ends of its lines, as in a copy from a terminal")
    facts = found["facts"] or b""
    try:
        named = [
            None if name.split()[:1] == [b"/dev/null"] else unquote(name) for name in found.group("old", "new") if name
        ]
        moved = [unquote(name) for name in re.findall(rb"(?m)^(?:rename|copy) (?:from|to) (.*)", facts)]
        path = git_path(found["names"] or b"") or (plain_path(named[0], named[1], folders) if any(named) else "")
        old, new = moved or (rooted(path, folders),) * 2
    except ValueError:
        raise _Malformed(found.start(), "a file name in this header is garbled") from None
    added = b"new file mode" in facts or _MISSING.match(found["old"] or b"")
    deleted = b"deleted file mode" in facts or _MISSING.match(found["new"] or b"")
    if not (old and new) or (added and deleted):
        raise _Malformed(found.start(), "this header does not name one file")
    names = quote(f"a/{old}"), quote(f"b/{new}")
    header = b"diff --git %s %s\n" % names + facts if facts else b""
    if named:
        header += b"--- %s\n+++ %s\n" % (b"/dev/null" if added else names[0], b"/dev/null" if deleted else names[1])
    elif not (moved or found["binary"] or b"mode" in facts):
        raise _Malformed(found.end(), f"the change to {new} is missing")
    if named and not _HUNK.match(found.string, found.end()):
        raise _Malformed(found.end(), "a hunk header such as `@@ -10,7 +10,8 @@` should be here")
    return None if added else old, None if deleted else new, header


def _unpacked_size(found: re.Match[bytes]) -> int:
    """Return the most bytes that git unpacks for a change's binary data. It holds the data to the sizes declared."""
    data = re.match(rb"GIT binary patch\n(literal|delta) (\d+)\n((?:\S+\n)*)", found["binary"] or b"")
    if not data or data[1] == b"literal":
        return int(data[2]) if data else 0
    try:  # A delta starts with the sizes of its source and its result, seven bits to a byte.
        start = zlib.decompressobj().decompress(base64.b85decode(re.sub(rb"(?m)^.|\n", b"", data[3])), 32)
        result = re.findall(rb"[\x80-\xff]*[\0-\x7f]", start)[1]
    except (ValueError, IndexError, zlib.error):
        raise _Malformed(found.start(), "this file's binary data is garbled") from None
    return max(int(data[2]), sum((byte & 0x7F) << 7 * place for place, byte in enumerate(result)))


def _hunks(text: bytes, at: int) -> tuple[bytes, int]:
    """Return the hunks that start at `at`, and their end. git would drop lines beyond a hunk's count unnoticed."""
    hunks = []
    while hunk := _HUNK.match(text, at):
        old, new, at = int(hunk[2] or 1), int(hunk[3] or 1), hunk.end()
        while old or new:
            line = _LINE.match(text, at)
            sign = line and (line[1][:1] or b" ")  # Editors strip the space from an empty line of context.
            old, new = old - (sign != b"+"), new - (sign != b"-")
            if not line or sign not in (b" ", b"-", b"+") or old < 0 or new < 0:
                raise _Malformed(at, f"hunk {hunk[1].decode()} does not have the lines that its header counts")
            at = line.end()
        if re.compile(rb"(?!-- ?\n|--- .*\n\+\+\+ )([-+]| +\S)").match(text, at):  # A mail ends with `-- `.
            raise _Malformed(at, f"hunk {hunk[1].decode()} has more lines than its header counts")
        hunks.append(re.sub(rb"(?m)^\n", b" \n", text[hunk.start(1) : at]))
    return b"".join(hunks), at
