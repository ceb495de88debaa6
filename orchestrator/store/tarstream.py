"""The members of an untrusted tar stream.

`tarfile` parses each header here, but does not walk the stream: it would read extended headers and sparse maps of any
size into memory before a caller could object, and it takes a damaged header for the end of the archive.
Bounding its reads is not enough: in Python 3.11.7, one extended header of 60 kB of digits takes it 7 s to parse.
"""

import io
import re
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass

MAX_HEADER = 64 * 2**10
"""Of one extended header."""
_HEADERS_PER_MEMBER = 1024
"""The bytes of extended headers that are allowed, on average: they are far slower to read than content."""
_MAX_PADDING = 2**20
_BLOCK = tarfile.BLOCKSIZE
_RECORD = re.compile(rb"(\d{1,6}) ([^=]{1,500})=")
_EXTENDED = (tarfile.XHDTYPE, tarfile.XGLTYPE, tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK)
_REFUSED = {
    tarfile.SYMTYPE: "a symbolic link",
    tarfile.LNKTYPE: "a hard link",
    tarfile.CHRTYPE: "a device",
    tarfile.BLKTYPE: "a device",
    tarfile.FIFOTYPE: "a FIFO",
    tarfile.GNUTYPE_SPARSE: "a sparse file",
}


class ArchiveError(Exception):
    """A fact about the archive, worded to follow its path."""


@dataclass(frozen=True)
class Member:
    name: str
    is_folder: bool
    mode: int

    def refused(self, fact: str) -> ArchiveError:
        return ArchiveError(f"member {self.name[:100]!a} {fact}")


class TarStream:
    def __init__(self, file: io.BufferedIOBase, max_bytes: int, max_members: int) -> None:
        self._file = file
        self._max_bytes = max_bytes
        self._max_members = max_members
        self._header_room = MAX_HEADER + max_members * _HEADERS_PER_MEMBER
        self._offset = 0
        self._unread = 0

    def __iter__(self) -> Iterator[Member]:
        """Only files and folders. Anything else is refused."""
        for _ in range(self._max_members + 1):
            found = self._next()
            if not found:
                return self._finish()
            member, size = found
            if self._offset + size > self._max_bytes:
                raise ArchiveError(f"unpacks to more than {self._max_bytes // 2**20} MiB")
            self._unread = size
            yield member
            for _ in self.content():
                pass
            self._read(-size % _BLOCK)
        raise ArchiveError(f"holds more than {self._max_members} files and folders")

    def content(self) -> Iterator[bytes]:
        """Of the current member."""
        while self._unread:
            chunk = self._read(min(self._unread, 2**20))
            self._unread -= len(chunk)
            yield chunk

    def _next(self) -> tuple[Member, int] | None:
        extended: dict[bytes, bytes] = {}
        for _ in range(len(_EXTENDED) + 1):
            header = self._header()
            if not header:
                return None
            if header.type not in _EXTENDED:
                return _member(header, extended)
            self._header_room -= header.size
            if header.size > MAX_HEADER or self._header_room < 0:
                raise ArchiveError("has extended headers that are too large")
            data = self._read(header.size + -header.size % _BLOCK)[: header.size]
            if header.type == tarfile.GNUTYPE_LONGNAME:
                extended[b"path"] = data.rstrip(b"\0")
            elif header.type == tarfile.XHDTYPE:
                extended.update(self._records(data))
        raise ArchiveError("has too many extended headers in a row")

    def _header(self) -> tarfile.TarInfo | None:
        first = self._offset == 0
        block = self._file.read(_BLOCK) if first else self._read(_BLOCK)
        self._offset += _BLOCK * first
        if block == bytes(_BLOCK):
            return None
        try:
            header = tarfile.TarInfo.frombuf(block, "utf-8", "surrogateescape")
        except tarfile.HeaderError:
            raise ArchiveError("holds no tar archive" if first else "is corrupt") from None
        if header.size < 0:
            raise ArchiveError("is corrupt")
        return header

    def _records(self, data: bytes) -> Iterator[tuple[bytes, bytes]]:
        at = 0
        while at < len(data):
            record = _RECORD.match(data, at)
            if not record or not record.end() < (at := at + int(record[1])) <= len(data):
                raise ArchiveError("is corrupt")
            self._header_room -= 32  # Many short records take longer than their bytes suggest.
            yield record[2], data[record.end() : at - 1]

    def _finish(self) -> None:
        """Read to the end, where gzip checks its sum."""
        rest = self._file.read(_MAX_PADDING + 1)
        if len(rest) > _MAX_PADDING or rest.strip(b"\0"):
            raise ArchiveError("has data after its end")

    def _read(self, size: int) -> bytes:
        data = self._file.read(size)
        if len(data) < size:
            raise EOFError
        self._offset += size
        return data


def _member(header: tarfile.TarInfo, extended: dict[bytes, bytes]) -> tuple[Member, int]:
    name = extended[b"path"].decode(errors="surrogateescape") if b"path" in extended else header.name
    member = Member(name, header.isdir(), header.mode)
    if any(key.startswith(b"GNU.sparse.") for key in extended):
        raise member.refused("is a sparse file")
    if header.type not in (tarfile.REGTYPE, tarfile.AREGTYPE, tarfile.DIRTYPE):
        raise member.refused(f"is {_REFUSED.get(header.type, 'neither a file nor a folder')}")
    size = extended.get(b"size", b"%d" % header.size)
    if not size.isdigit() or len(size) > 30:
        raise ArchiveError("is corrupt")
    return member, 0 if member.is_folder else int(size)
