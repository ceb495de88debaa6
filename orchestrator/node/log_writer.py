"""The log writer stands between a node's jobs and their logs, and masks secrets before they reach the disk.

It is a process of its own, so a job goes on logging after the supervisor's death. It ends after the last job.
"""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import socket
import time

from .files import LOGS, RAY_LOGS, Files

MESSAGE_BYTES = 1 << 16
PIPE_BYTES = 1 << 20
_SWEEP_SECONDS = 1.0


class _Log:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._size = os.fstat(descriptor).st_size
        self._tail = b""

    def write(self, chunk: bytes, secrets: frozenset[bytes]) -> None:
        """Nothing is held back. The start of a secret that came in two pieces is overwritten when the rest comes."""
        data, before = self._tail + chunk, len(self._tail)
        masked, first = bytearray(data), before
        for secret in secrets:
            at = max(0, before - len(secret) + 1) - 1
            while (at := data.find(secret, at + 1)) >= 0:
                masked[at : at + len(secret)] = b"*" * len(secret)
                first = min(first, at)
        with contextlib.suppress(OSError):  # The supervisor reports a full disk, and the job must not block on it.
            self._size += os.pwrite(self.descriptor, masked[first:], self._size - before + first) - before + first
            self._tail = data[-max(map(len, secrets), default=1) :]


class _Writer:
    def __init__(self, folder: str) -> None:
        self.files = Files(folder)
        self.control: socket.socket | None = socket.socket(fileno=0)
        self.logs: dict[int, _Log] = {}
        self._message = b""

    def run(self) -> None:
        swept = time.monotonic()
        while self.control or self.logs:
            ready = select.select([*self.logs, *([0] if self.control else [])], [], [], _SWEEP_SECONDS)[0]
            if self.control and 0 in ready:
                self._obey(self.control)
            else:
                self._copy(ready)
            if time.monotonic() - swept >= _SWEEP_SECONDS:
                # Ray writes its own files. A bench's inputs lie among the others, and stay whole while they are needed.
                self.files.mask_in_place([RAY_LOGS] if self.control else LOGS)
                swept = time.monotonic()
        self.files.mask_in_place(LOGS)
        with contextlib.suppress(OSError):
            os.unlink(os.path.join(self.files.folder, "ray.token"))

    def _copy(self, pipes: list[int]) -> None:
        for pipe in pipes:
            if chunk := os.read(pipe, PIPE_BYTES):
                self.logs[pipe].write(chunk, self.files.secrets)
            else:
                os.close(self.logs.pop(pipe).descriptor)
                os.close(pipe)

    def _obey(self, control: socket.socket) -> None:
        try:
            message, descriptors, _, _ = socket.recv_fds(control, MESSAGE_BYTES + 1, 2)
        except ConnectionError:
            message, descriptors = b"", []
        kind, body = message[:1], message[1:]
        if not message:
            control.detach()
            self.control = None
        elif kind == b"L":
            self.logs[descriptors[0]] = _Log(descriptors[1])
        elif kind == b"+":
            self._message += body
        elif kind == b"S":
            self.files.secrets = frozenset(map(bytes.fromhex, json.loads(self._message)))
            self._message = b""
        elif kind == b"F":
            self._copy(select.select(list(self.logs), [], [], 0)[0])
            with contextlib.suppress(OSError):
                control.send(body)


def write_logs(folder: str) -> int:
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)  # A job's last words come after these.
    _Writer(folder).run()
    return 0
