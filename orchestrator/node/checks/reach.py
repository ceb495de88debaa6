"""Whether nodes can connect to each other on ports that the kernel picks, as the engine's ranks do."""

from __future__ import annotations

import os
import select
import socket
import time

_LONGEST_LIFE = 60.0


def listen(address: str, while_exists: str) -> int | str:
    """Return the port of a listener that stays until the folder `while_exists` is removed, or why there is none."""
    with socket.socket() as listener:
        try:
            listener.bind((address, 0))
            listener.listen(1024)  # It accepts nothing: the kernel answers.
        except OSError as error:
            return str(error.strerror)
        os.makedirs(while_exists, exist_ok=True)
        if os.fork():
            return int(listener.getsockname()[1])
        try:
            os.closerange(0, 3)  # The caller reads until the output is closed.
            deadline = time.monotonic() + _LONGEST_LIFE
            while os.path.isdir(while_exists) and time.monotonic() < deadline:
                time.sleep(0.02)
        finally:
            os._exit(0)


def answer(peers: dict[str, tuple[str, int]], limit: float) -> dict[str, str]:
    """Return why each peer that could not be reached was not. All are tried at once."""
    refusals, waiting, poller = {}, {}, select.poll()
    for name, (address, port) in peers.items():
        line = socket.socket()
        line.setblocking(False)
        try:
            line.connect((address, port))
        except BlockingIOError:
            pass
        except OSError as error:
            refusals[name] = str(error.strerror)
            line.close()
            continue
        waiting[line.fileno()] = name, line
        poller.register(line, select.POLLOUT)
    deadline = time.monotonic() + limit
    while waiting and (left := deadline - time.monotonic()) > 0:
        for descriptor, _ in poller.poll(left * 1000):
            poller.unregister(descriptor)
            name, line = waiting.pop(descriptor)
            with line:
                if code := line.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                    refusals[name] = os.strerror(code)
    for name, line in waiting.values():
        refusals[name] = f"no answer in {limit:g} s"
        line.close()
    return refusals
