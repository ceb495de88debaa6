"""Serve a node's growing files by offset, with secrets masked."""

from __future__ import annotations

import contextlib
import glob
import mmap
import os
import stat

BATCH_BYTES = 4 << 20
_LEAST_FREE_BYTES = 1 << 20


class Files:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.secrets: frozenset[bytes] = frozenset()

    def disk_is_full(self) -> bool:
        """Some file systems count no blocks or no inodes, and give 0 for all of them."""
        disk = os.statvfs(self.folder)
        blocks = disk.f_bfree if os.geteuid() == 0 else disk.f_bavail
        return bool(disk.f_blocks and blocks * disk.f_frsize < _LEAST_FREE_BYTES) or disk.f_files > disk.f_ffree == 0

    def _sizes(self, patterns: list[str]) -> dict[str, int]:
        sizes = {}
        for pattern in patterns:
            for path in sorted(glob.glob(os.path.join(glob.escape(self.folder), pattern), recursive=True)):
                with contextlib.suppress(OSError):
                    if stat.S_ISREG((status := os.lstat(path)).st_mode):
                        sizes[os.path.relpath(path, self.folder)] = status.st_size
        return sizes

    def fetch(self, patterns: list[str], offsets: dict[str, int], final: bool) -> tuple[list[list[object]], bytes, int]:
        """What the files have gained: `[path, offset, length]` for each piece, their bytes, and the bytes left over."""
        pieces: list[list[object]] = []
        data, left = bytearray(), 0
        grown = []
        for path, size in self._sizes(patterns).items():
            offset = offsets.get(path, 0)
            offset = offset if offset <= size else 0  # The file was rotated.
            if size > offset:
                grown.append((size - offset, path, offset))
        for gain, path, offset in sorted(grown):  # Small ones first, so that one flood cannot starve the others.
            length = min(gain, BATCH_BYTES - len(data))
            left += gain - length
            if length and (piece := self._read(path, offset, length, final)):
                pieces.append([path, offset, len(piece)])
                data += piece
        return pieces, bytes(data), left

    def _read(self, path: str, offset: int, length: int, final: bool) -> bytes:
        """Masking keeps the length, and looks past both ends for a secret that straddles one."""
        margin = max(map(len, self.secrets), default=0)
        before = min(margin, offset)
        try:
            with open(os.path.join(self.folder, path), "rb") as file:
                file.seek(offset - before)
                data = file.read(before + length + margin)
        except FileNotFoundError:
            return b""
        data = self.mask(data)
        end = min(before + length, len(data) - (0 if final else self._half_written(data)))
        return data[before:end]

    def _half_written(self, data: bytes) -> int:
        return max(
            (n for secret in self.secrets for n in range(1, len(secret)) if data.endswith(secret[:n])), default=0
        )

    def mask(self, data: bytes) -> bytes:
        for secret in sorted(self.secrets, key=len, reverse=True):
            data = data.replace(secret, b"*" * len(secret))
        return data

    def mask_in_place(self, patterns: list[str]) -> None:
        """For logs that outlive the supervisor, which alone knows the secrets."""
        for path in self._sizes(patterns) if self.secrets else ():
            with contextlib.suppress(OSError, ValueError), open(os.path.join(self.folder, path), "r+b") as file:
                self._mask_file(file.fileno())

    def _mask_file(self, descriptor: int) -> None:
        with mmap.mmap(descriptor, 0) as view:
            for secret in self.secrets:
                at = 0
                while (at := view.find(secret, at)) >= 0:
                    view[at : at + len(secret)] = b"*" * len(secret)
                    at += len(secret)
