"""Applying a patch to files in memory. A hunk may have moved, but its lines must all match."""

import hashlib
from collections.abc import Iterator, Mapping
from itertools import accumulate, groupby

from orchestrator.errors import InputError
from orchestrator.imaging.source.kinds import REGULAR, File
from orchestrator.imaging.source.patch import MAX_BINARY_BYTES, FileChange, Hunk, Patch, split_lines

Files = dict[str, File | None]
"""None is a file that does not exist."""


class _Mismatch(Exception):
    pass


def apply_patch(patch: Patch, files: Mapping[str, File | None], onto: str) -> Files:
    """`files` after the patch. `onto` names their origin in errors."""
    result, problems = dict(files), []
    for _, changes in groupby(patch.changes, lambda change: change.commit):
        # A rename or copy takes its source as it was before the commit.
        before, written = dict(result), set[str | None]()
        for change in changes:
            moved = len(change.paths) == 2
            source = (
                None if change.old is None else (before.get(change.old) if moved else None) or result.get(change.old)
            )
            try:
                file = _changed(change, source, result.get(change.new or ""))
            except _Mismatch as error:
                problems.append(
                    f"{patch.name}: {change.paths[0]}: {error}. Rebase the change onto {onto}, or leave it out."
                )
                continue
            if change.old and not change.copy and not (moved and change.old in written):
                result[change.old] = None
            if change.new:
                result[change.new] = file
                written.add(change.new)
        if problems:
            raise InputError(problems)
    return result


def _changed(change: FileChange, source: File | None, target: File | None) -> File:
    first = f"hunk {change.hunks[0].header}" if change.hunks else "the change"
    if change.old and source is None and not (change.hunks and not any(hunk.side(b"-") for hunk in change.hunks)):
        raise _Mismatch(f"{first} does not apply, because there is no such file")
    if target and change.new != change.old:
        raise _Mismatch(f"{first} does not apply, because {change.new} already exists")
    data = source.data if source else b""
    if source is None and change.old and change.hunks[0].start:
        raise _Mismatch(f"{first} does not apply, because there is no such file")
    data = _binary(change, data) if change.binary else _text(change.hunks, data)
    if change.new is None and data and change.hunks:
        raise _Mismatch(f"{first} deletes the file, which has other lines too")
    return File(data, change.mode or (source.mode if source else REGULAR))


def _text(hunks: list[Hunk], data: bytes) -> bytes:
    lines = split_lines(data)
    bare = _bare(lines)
    crlf = bool(lines) and lines[0].endswith(b"\r\n")
    result: list[bytes] = []
    done = shift = 0
    for hunk in hunks:
        at = _locate(hunk, b"-", bare, done, shift)
        if at is None:
            applied = hunk.side(b"+") and _locate(hunk, b"+", bare, done, shift) is not None
            raise _Mismatch(f"hunk {hunk.header} does not apply" + (": it is already applied" if applied else ""))
        result += lines[done:at]
        done, shift = at, at - hunk.start
        # A patch of a CRLF file may have lost its carriage returns.
        restore = crlf and not any(text.endswith(b"\r\n") for _, text in hunk.lines)
        for sign, text in hunk.lines:
            if sign == b"+":
                result.append(text.replace(b"\n", b"\r\n") if restore else text)
            else:
                result += [lines[done]] if sign == b" " else []
                done += 1
    return b"".join(result + lines[done:])


def _bare(lines: list[bytes]) -> list[bytes]:
    return [line.replace(b"\r\n", b"\n") for line in lines]


def _locate(hunk: Hunk, sign: bytes, lines: list[bytes], first: int, shift: int) -> int | None:
    """The match nearest to where the hunk says that it belongs."""
    wanted, expected = _bare(hunk.side(sign)), hunk.start + shift
    last = len(lines) - len(wanted)
    if not wanted:
        return expected if first <= expected <= last else None
    places = list(range(first, last + 1))
    # Context on one side only means the file's edge. Without this, an addition there would apply twice.
    leads, trails = hunk.lines[0][0] == b" ", hunk.lines[-1][0] == b" "
    if (leads and not trails) or not hunk.lines[-1][1].endswith(b"\n"):
        places = places[-1:]
    elif trails and not leads and hunk.start == 0:
        places = [0] if 0 in places else []
    matches = (at for at in places if lines[at] == wanted[0] and lines[at : at + len(wanted)] == wanted)
    return min(matches, key=lambda at: abs(at - expected), default=None)


def _binary(change: FileChange, data: bytes) -> bytes:
    method, payload = change.binary or ("omitted", b"")
    blob = hashlib.sha1(b"blob %d\0%s" % (len(data), data), usedforsecurity=False).hexdigest()
    if change.old and not blob.startswith(change.old_id):
        raise _Mismatch("the binary file is not the one that the patch was made from")
    if method == "omitted" and change.new:
        raise _Mismatch("the patch lacks this binary file's contents, which `git diff --binary` includes")
    try:
        if method == "delta" and any(size > MAX_BINARY_BYTES for size in accumulate(map(len, _delta(payload, data)))):
            raise _Mismatch("the binary file unpacks to more than the limit of 128 MiB")
        return b"".join(_delta(payload, data)) if method == "delta" else payload
    except IndexError:
        raise _Mismatch("the binary data is cut short") from None


def _delta(delta: bytes, source: bytes) -> Iterator[bytes]:
    """git's delta format: two sizes, then instructions to insert bytes or to copy them from the source."""
    at = 0
    for _ in range(2):
        while delta[at] & 0x80:
            at += 1
        at += 1
    while at < len(delta):
        code, at = delta[at], at + 1
        if code < 0x80:
            yield delta[at : at + code]
            at += code
            continue
        fields = bytearray(7)
        for bit in range(7):
            if code >> bit & 1:
                fields[bit], at = delta[at], at + 1
        offset, size = int.from_bytes(fields[:4], "little"), int.from_bytes(fields[4:], "little")
        yield source[offset : offset + (size or 0x10000)]
