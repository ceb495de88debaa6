"""Many TCP connections over one byte stream, since sshd allows a login only ten sessions. Both ends run this file."""

from __future__ import annotations

import os
import queue
import socket
import struct
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

_HEADER = struct.Struct("!BII")  # Kind, connection, length.
_OPEN, _DATA, _END, _ABORT = range(4)


class Relay:
    def __init__(self, read: Callable[[int], bytes], write: Callable[[bytes], object]) -> None:
        self._read, self._write = read, write
        self._writing = threading.Lock()
        # A queue for each connection, so that one which is not being read holds up no other.
        self._inboxes: dict[int, queue.SimpleQueue[tuple[int, bytes]]] = {}
        self._count = 0
        self.ended = False

    def carry(self, connection: socket.socket) -> None:
        """Join `connection` to a new one at the far end."""
        self._count += 1
        self._inboxes[self._count] = queue.SimpleQueue()
        if not self._send(_OPEN, self._count) or self.ended:
            self._inboxes[self._count].put((_ABORT, b""))
        _spawn(self._join, self._count, lambda: connection)

    def run(self, connect: Callable[[], socket.socket] | None = None) -> None:
        """Deliver what the far end sends, until the stream ends."""
        with suppress(OSError, EOFError):
            while True:
                kind, number, length = _HEADER.unpack(self._exactly(_HEADER.size))
                data = self._exactly(length)
                if kind == _OPEN and connect:
                    self._inboxes[number] = queue.SimpleQueue()
                    _spawn(self._join, number, connect)
                elif inbox := self._inboxes.get(number):
                    inbox.put((kind, data))
        self.ended = True
        for inbox in list(self._inboxes.values()):
            inbox.put((_ABORT, b""))

    def _exactly(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := self._read(size - len(data))):
                raise EOFError
            data += more
        return data

    def _send(self, kind: int, number: int, data: bytes = b"") -> bool:
        with self._writing, suppress(OSError, EOFError, ValueError):
            self._write(_HEADER.pack(kind, number, len(data)) + data)
            return True
        return False

    def _join(self, number: int, connect: Callable[[], socket.socket]) -> None:
        inbox, directions = self._inboxes[number], 2
        try:
            with connect() as connection:
                connection.settimeout(None)
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                reader = _spawn(self._pump, number, connection, inbox)
                try:
                    while directions:
                        kind, data = inbox.get()
                        if kind == _ABORT:
                            return
                        if kind == _DATA:
                            connection.sendall(data)
                            continue
                        directions -= 1
                        if not data:  # The far end's. Our own pump marks its end.
                            connection.shutdown(socket.SHUT_WR)
                finally:
                    with suppress(OSError):
                        connection.shutdown(socket.SHUT_RDWR)
                    reader.join()
        except OSError:
            self._send(_ABORT, number)
        finally:
            del self._inboxes[number]

    def _pump(self, number: int, connection: socket.socket, inbox: queue.SimpleQueue[tuple[int, bytes]]) -> None:
        try:
            while data := connection.recv(65536):
                self._send(_DATA, number, data)
        except OSError:
            self._send(_ABORT, number)
            inbox.put((_ABORT, b""))
        else:
            self._send(_END, number)
            inbox.put((_END, b"ours"))


def _spawn(work: Callable[..., None], *args: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=args, daemon=True)
    thread.start()
    return thread


def _write_out(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def main(host: str, port: int) -> int:
    Relay(sys.stdin.buffer.read, _write_out).run(lambda: socket.create_connection((host, port), 30))
    os._exit(0)
