"""The supervisor's protocol: a line of JSON, followed by `size` raw bytes, over a Unix socket in its folder."""

from __future__ import annotations

import os
import select
import socket
import sys
import time

SOCKET = "supervisor.sock"
NO_SUPERVISOR = 75
"""The exit status of `attach` when nothing listens."""


def connect(folder: str, patience: float = 0) -> socket.socket | None:
    os.chdir(folder)  # The path of a Unix socket holds only 107 bytes.
    deadline = time.monotonic() + patience
    while True:
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.connect(SOCKET)
            return connection
        except (FileNotFoundError, ConnectionRefusedError):
            connection.close()
            if time.monotonic() >= deadline:
                return None
            time.sleep(0.005)


def bridge(folder: str, patience: float) -> int:
    """Join standard input and output to the supervisor, which is how a controller reaches it from anywhere."""
    connection = connect(folder, patience)
    if connection is None:
        return NO_SUPERVISOR
    try:
        while True:
            readable = select.select([0, connection.fileno()], [], [])[0]
            data = os.read(readable[0], 1 << 20)
            if not data:
                return 0
            if readable[0] == 0:
                connection.sendall(data)
            else:
                sys.stdout.buffer.write(data)
                sys.stdout.buffer.flush()
    except ConnectionError:
        return 0
