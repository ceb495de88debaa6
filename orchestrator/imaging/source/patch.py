"""Reading unified diffs, as git and diff write them and as editors and mail leave them."""

import base64
import codecs
import hashlib
import re
import zlib
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.errors import InputError
from orchestrator.imaging.source.kinds import EXECUTABLE, REGULAR, SYMLINK, stays_inside
from orchestrator.imaging.source.patch_paths import git_path, plain_path, unquote

MAX_BYTES = 32 << 20
MAX_LINES = 1_000_000
MAX_BINARY_BYTES = 128 << 20

_HUNK = re.compile(rb"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@")
_GIT_HEADER = re.compile(
    rb"(old mode|new mode|deleted file mode|new file mode|(?:rename|copy) (?:from|to)|index|(?:dis)?similarity index)"
    rb" (.*?)\r?\n"
)
# `diff -N` dates a missing file at the epoch, in local time.
_MISSING = re.compile(rb"/dev/null\s|.*\t(1970-01-01|1969-12-31) \d\d:\d\d:00(\.0+)? [-+]\d{4}")


@dataclass(frozen=True)
class Hunk:
    header: str
    start: int
    """How many lines of the original come before it."""
    lines: tuple[tuple[bytes, bytes], ...]
    """Each with its sign: a space, `-` or `+`."""

    def side(self, sign: bytes) -> list[bytes]:
        return [text for mark, text in self.lines if mark in (b" ", sign)]


@dataclass
class FileChange:
    old: str | None
    """None for a new file."""
    new: str | None
    """None for a deleted one."""
    mode: str | None = None
    copy: bool = False
    hunks: list[Hunk] = field(default_factory=list)
    binary: tuple[str, bytes] | None = None
    """`literal` or `delta` and its data, or `omitted` where the patch says only that the file differs."""
    old_id: str = ""
    commit: int = 0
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


def read_patches(paths: tuple[str, ...]) -> list[Patch]:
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
            patches.append(parse_patch(path, data))
        except OSError as error:
            problems.append(f"{path}: the patch cannot be read: {error.strerror}. Check the path in `patches`.")
        except InputError as error:
            problems += error.problems
    if problems:
        raise InputError(problems)
    return patches


def parse_patch(name: str, data: bytes) -> Patch:
    text = _as_written(data)
    changes = _Parser(name, text).changes()
    if not changes:
        raise InputError(f"{name}: there is no unified diff in it. Make it with `git diff` or `diff -u`.")
    return Patch(name, hashlib.sha256(data).hexdigest(), tuple(changes), text)


def split_lines(data: bytes) -> list[bytes]:
    """Only a line feed ends a line."""
    return re.findall(rb"[^\n]*\n|[^\n]+", data)


def _as_written(data: bytes) -> bytes:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode("utf-16", "replace").encode()
    data = data.removeprefix(codecs.BOM_UTF8)
    # A diff of a CRLF file has LF after its own headers, so these tell the two apart.
    if re.search(rb"(?m)^(diff --git|@@ -\d+(,\d+)? \+\d+(,\d+)? @@).*\r$", data):
        data = data.replace(b"\r\n", b"\n")
    return data if data.endswith(b"\n") else data + b"\n"


class _Parser:
    def __init__(self, name: str, data: bytes) -> None:
        self.name, self.lines, self.at = name, split_lines(data), 0
        self.binary_room = MAX_BINARY_BYTES

    def changes(self) -> list[FileChange]:
        found, commit = [], 0
        while line := self._peek():
            if line.startswith(b"diff --git ") or self._at_names():
                try:
                    change = self._git_change() if line.startswith(b"diff") else self._plain_change()
                except (ValueError, zlib.error):
                    raise self._malformed("a file name or binary data is garbled") from None
                if outside := [path for path in change.paths if not stays_inside(path)]:
                    raise InputError(
                        f"{self.name}: `{outside[0]}` is not a path inside the repository. "
                        "Make the patch at the top of a checkout."
                    )
                change.commit = commit
                found.append(change)
                continue
            if _HUNK.match(line):
                raise self._malformed("this hunk follows neither a file's names nor another hunk")
            if line.startswith((b"diff --cc ", b"diff --combined ")):
                raise self._malformed("this is the combined diff of a merge")
            if re.match(rb"Binary files .* differ\n|Only in .*: ", line) and b"__pycache__" not in line:
                raise self._malformed("diff left this file's contents out")
            commit += bool(re.match(rb"(From|commit) [0-9a-f]{40}", line))
            self.at += 1
        return found

    def _git_change(self) -> FileChange:
        path = git_path(self._take().removeprefix(b"diff --git ").rstrip(b"\n"))
        headers = {}
        while found := _GIT_HEADER.fullmatch(self._peek()):
            headers[found[1].decode()] = unquote(found[2])
            self.at += 1
        named = self._names() if self._at_names() else None
        if path is None and named:
            path = plain_path(*named)
        old = headers.get("rename from") or headers.get("copy from") or path
        new = headers.get("rename to") or headers.get("copy to") or path
        if old is None or new is None or {"new file mode", "deleted file mode"} <= headers.keys():
            raise self._malformed("the header before this line does not name one file")
        ids, _, same_mode = headers.get("index", "").partition(" ")
        change = FileChange(
            None if "new file mode" in headers or (named and not named[0]) else old,
            None if "deleted file mode" in headers or (named and not named[1]) else new,
            mode=headers.get("new mode") or headers.get("new file mode"),
            copy="copy from" in headers,
            old_id=ids.partition("..")[0],
        )
        if not change.paths or {change.mode, same_mode} - {None, "", REGULAR, EXECUTABLE, SYMLINK}:
            raise InputError(f"{self.name}: {new} is a submodule or no ordinary file. Leave it out of the patch.")
        if same_mode == SYMLINK:
            change.mode = SYMLINK
        if named:
            change.hunks = self._hunks()
        elif self._peek() == b"GIT binary patch\n":
            change.binary = self._binary()
        elif self._peek().startswith(b"Binary files "):
            self.at += 1
            change.binary = ("omitted", b"")
        elif change.old == change.new and not change.mode:
            raise self._malformed(f"the change to {new} is missing")
        return change

    def _plain_change(self) -> FileChange:
        old, new = self._names()
        path = plain_path(old, new)
        return FileChange(path if old else None, path if new else None, hunks=self._hunks())

    def _at_names(self) -> bool:
        return self._peek().startswith(b"--- ") and self._peek(1).startswith(b"+++ ")

    def _names(self) -> tuple[str | None, str | None]:
        if self._peek().endswith(b" \n"):  # git puts a tab after a name that has a space.
            raise self._malformed("spaces were added to the ends of its lines, as in a copy from a terminal")
        old, new = (None if _MISSING.match(name) else unquote(name) for name in (self._take()[4:], self._take()[4:]))
        if not (old or new):
            raise self._malformed("neither line before this one names a file")
        return old, new

    def _hunks(self) -> list[Hunk]:
        hunks = [self._hunk()]
        while True:
            while self._peek() == b"\n":
                self.at += 1
            if not self._peek().startswith(b"@@"):
                return hunks
            hunks.append(self._hunk())

    def _hunk(self) -> Hunk:
        found = _HUNK.match(self._peek())
        if not found:
            raise self._malformed("a hunk header such as `@@ -10,7 +10,8 @@` should be here")
        self.at += 1
        header, old, new = found[0].decode(), int(found[2] or 1), int(found[4] or 1)
        start = max(0, int(found[1]) - bool(old))
        lines: list[tuple[bytes, bytes]] = []
        while old or new:
            # Editors strip the space from an empty line of context.
            line = b" \n" if self._peek() == b"\n" else self._peek()
            sign, text = line[:1], line[1:]
            old, new = old - (sign != b"+"), new - (sign != b"-")
            if sign not in (b" ", b"-", b"+") or old < 0 or new < 0:
                raise self._malformed(f"hunk {header} does not have the lines that its header counts")
            self.at += 1
            if self._peek().startswith(b"\\"):
                self.at += 1
                text = text[:-1]
            lines.append((sign, text))
        signature = self._peek() in (b"-- \n", b"--\n")
        if self._peek()[:1] in (b"+", b"-", b" ") and self._peek().strip() and not (signature or self._at_names()):
            raise self._malformed(f"hunk {header} has more lines than its header counts")
        return Hunk(header, start, tuple(lines))

    def _binary(self) -> tuple[str, bytes]:
        self.at += 1
        method, packed = self._take().decode().partition(" ")[0], []
        if method not in ("literal", "delta"):
            raise ValueError(method)
        while line := self._take().strip():
            # A letter gives the line's length in bytes: A to Z, then a to z.
            size = line[0] - ord("A") + 1 if line[:1].isupper() else line[0] - ord("a") + 27
            packed.append(base64.b85decode(line[1:])[:size])
        unpacker = zlib.decompressobj()
        data = unpacker.decompress(b"".join(packed), self.binary_room + 1)
        self.binary_room -= len(data)
        if self.binary_room < 0:
            raise InputError(
                f"{self.name}:{self.at}: its binary files unpack to more than the limit of 128 MiB. Leave them out."
            )
        if not unpacker.eof:
            raise ValueError("cut short")
        return method, data

    def _peek(self, ahead: int = 0) -> bytes:
        return self.lines[self.at + ahead] if self.at + ahead < len(self.lines) else b""

    def _take(self) -> bytes:
        self.at += 1
        return self._peek(-1)

    def _malformed(self, fact: str) -> InputError:
        line = min(self.at + 1, len(self.lines))
        return InputError(f"{self.name}:{line}: {fact}. Make the patch again with `git diff --binary`.")
