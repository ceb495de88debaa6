"""Build contexts: tar streams that are never whole in memory or on disk."""

import tarfile
from collections.abc import Container, Iterator, Mapping
from pathlib import Path

_CHUNK = 1 << 18
_MTIME = 1_000_000_000


def tar_stream(files: Mapping[str, bytes | Path], executable: Container[str] = ()) -> Iterator[bytes]:
    for name, content in sorted(files.items()):
        entry = tarfile.TarInfo(name)
        entry.mtime = _MTIME
        if isinstance(content, bytes):
            entry.size, entry.mode = len(content), 0o755 if name in executable else 0o644
            yield entry.tobuf() + content
        else:
            entry.size, entry.mode = content.stat().st_size, 0o755 if content.stat().st_mode & 0o100 else 0o644
            yield entry.tobuf()
            with content.open("rb") as file:
                while chunk := file.read(_CHUNK):
                    yield chunk
        if padding := -entry.size % tarfile.BLOCKSIZE:
            yield bytes(padding)
    yield bytes(2 * tarfile.BLOCKSIZE)


def files_in(folder: Path) -> dict[str, bytes | Path]:
    return {path.name: path for path in folder.iterdir() if path.is_file()}
