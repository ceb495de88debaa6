"""The supervisor starts the log writer, and hands it each job's output and the secrets."""

from __future__ import annotations

import contextlib
import fcntl
import itertools
import json
import os
import socket
import subprocess
import sys
import threading
from typing import BinaryIO

from .ledger import LABEL
from .log_writer import MESSAGE_BYTES, PIPE_BYTES

_SET_PIPE_SIZE = 1031
_PATIENCE = 4.0


class Logs:
    def __init__(self, folder: str, label: str) -> None:
        self._control, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._control.settimeout(_PATIENCE)
        self._lock = threading.Lock()
        self._serial = itertools.count()
        with theirs:
            self._writer = subprocess.Popen(
                [sys.executable, "-I", "-S", os.path.join(folder, "node"), "write-logs"],
                stdin=theirs.fileno(),
                env={**os.environ, LABEL: label},
                start_new_session=True,
            )
        self.pid = self._writer.pid

    def has_ended(self) -> bool:
        return self._writer.poll() is not None

    def open(self, path: str) -> BinaryIO:
        """Return the pipe that leads to the log at `path`."""
        with contextlib.ExitStack() as stack:
            stack.callback(os.close, file := os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))
            reading, writing = os.pipe()
            stack.callback(os.close, reading)
            with contextlib.suppress(OSError):
                fcntl.fcntl(writing, _SET_PIPE_SIZE, PIPE_BYTES)
            with self._lock:
                socket.send_fds(self._control, [b"L"], [reading, file])
        return open(writing, "wb")

    def hide(self, secrets: frozenset[bytes]) -> None:
        text = json.dumps([secret.hex() for secret in secrets]).encode()
        with self._lock:
            for start in range(0, len(text), MESSAGE_BYTES):
                self._control.send(b"+" + text[start : start + MESSAGE_BYTES])
            self._control.send(b"S")

    def flush(self) -> None:
        """Return once all that the jobs have printed so far is in their logs."""
        with self._lock, contextlib.suppress(OSError):
            token = str(next(self._serial)).encode()
            self._control.send(b"F" + token)
            while self._control.recv(32) not in (token, b""):
                pass

    def close(self) -> None:
        self._control.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._writer.wait(_PATIENCE)
