"""Build contexts: tar streams that are never whole in memory or on disk."""

import tarfile
from collections.abc import Container, Iterator, Mapping
from pathlib import Path

END = bytes(2 * tarfile.BLOCKSIZE)
_CHUNK = 1 << 18
_MTIME = 1_000_000_000


def tar_stream(files: Mapping[str, bytes | Path], executable: Container[str] = ()) -> Iterator[bytes]:
    for name, content in sorted(files.items()):
        runs = name in executable if isinstance(content, bytes) else bool(content.stat().st_mode & 0o100)
        yield from member(name, _MTIME, content, runs)
    yield END


def member(name: str, mtime: int, content: bytes | Path, executable: bool = False) -> Iterator[bytes]:
    size = len(content) if isinstance(content, bytes) else content.stat().st_size
    start = header(name, mtime, tarfile.REGTYPE, 0o755 if executable else 0o644, size)
    padding = bytes(-size % tarfile.BLOCKSIZE)
    if isinstance(content, bytes):
        yield start + content + padding
        return
    yield start
    with content.open("rb") as file:
        while chunk := file.read(_CHUNK):
            yield chunk
    if padding:
        yield padding


def header(name: str, mtime: int, kind: bytes, mode: int, size: int = 0, link: str = "") -> bytes:
    entry = tarfile.TarInfo(name)
    entry.type, entry.mode, entry.size, entry.mtime, entry.linkname = kind, mode, size, mtime, link
    return entry.tobuf(tarfile.PAX_FORMAT)


def files_in(folder: Path) -> dict[str, bytes | Path]:
    return {path.name: path for path in folder.iterdir() if path.is_file()}
