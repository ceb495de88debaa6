"""Ask an OpenSSH master for a session through its control socket, as OpenSSH's PROTOCOL.mux describes.

An `ssh` process for each command would exit with 255 alike for a refused session, a lost link and a command's own
status of 255. It would also answer a refusal by logging in again.
"""

import socket
import struct
from contextlib import ExitStack, suppress

_HELLO, _VERSION = 1, 4
_NEW_SESSION = 0x10000002
_EXIT = 0x80000004
_OPENED = 0x80000006
_NO_ESCAPE = 0xFFFFFFFF


def connect(path: str, timeout: float) -> socket.socket:
    with ExitStack() as stack:
        control = stack.enter_context(socket.socket(socket.AF_UNIX))
        control.settimeout(timeout)
        control.connect(path)
        if _receive(control)[:2] != (_HELLO, _VERSION):
            raise OSError(f"{path} is not the socket of an OpenSSH master")
        _send(control, _HELLO, _VERSION)
        stack.pop_all()
    return control


def answers(path: str) -> bool:
    """Return whether a master is running there, as `ssh -O check` would."""
    with suppress(OSError, EOFError), connect(path, 5):
        return True
    return False


def start_sh(control: socket.socket, stream: socket.socket, errors: socket.socket) -> bool:
    """Hand the master the far ends of the command's streams. Return False if the session is refused."""
    # The request's number, a reserved string, then no terminal, X11, agent or subsystem.
    _send(control, _NEW_SESSION, 1, b"", 0, 0, 0, 0, _NO_ESCAPE, b"", b"sh")
    for end in (stream, stream, errors):
        socket.send_fds(control, [b"\0"], [end.fileno()])
    return _receive(control)[0] == _OPENED


def exit_status(control: socket.socket) -> int | None:
    """Wait for the session to end. There is no status if the link was lost."""
    with suppress(OSError, EOFError):
        control.settimeout(None)
        while (message := _receive(control))[0] != _EXIT:
            pass
        return message[2]
    return None


def _send(control: socket.socket, *fields: int | bytes) -> None:
    def encode(field: int | bytes) -> bytes:
        return struct.pack(">I", field) if isinstance(field, int) else encode(len(field)) + field

    control.sendall(encode(b"".join(map(encode, fields))))


def _receive(control: socket.socket) -> tuple[int, ...]:
    """Return a message as numbers. Those that we need come before any text."""

    def read(size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := control.recv(min(size - len(data), 4096))):
                raise EOFError("closed")
            data += more
        return data

    body = read(int.from_bytes(read(4)))
    return struct.unpack_from(f">{len(body) // 4}I", body)
