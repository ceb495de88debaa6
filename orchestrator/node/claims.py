"""Claims on a host's GPUs and ports, seen by every user of the host.

A claim is a listening socket in Linux's abstract namespace. The kernel makes taking it atomic and frees it
when its holders die, it needs no shared folder, and containers on the host's network see the same names.
Whoever connects is told who holds it.
"""

from __future__ import annotations

import contextlib
import errno
import json
import socket
import threading
from itertools import takewhile
from typing import cast

from .protocol import Claimant

_PREFIX = "\0orchestrator/claim/"


class Claims:
    def __init__(self, holder: Claimant) -> None:
        self._card = json.dumps(holder).encode()
        self._held: dict[str, socket.socket] = {}
        self._ports: dict[str, range] = {}

    def take_gpus(self, gpus: list[str]) -> dict[str, Claimant]:
        """All or none. Returns the holders of those that are taken."""
        taken = {gpu: holder_of(f"gpu/{gpu}") for gpu in gpus if not self._take(f"gpu/{gpu}")}
        if taken:
            self.release_gpus()
        return taken

    def release_gpus(self) -> None:
        for name in [name for name in self._held if name.startswith("gpu/")]:
            self._release(name)

    def gpu_descriptors(self) -> list[int]:
        """Engines inherit these, so that a claim outlives a killed supervisor while the GPUs are in use."""
        return [listener.fileno() for name, listener in self._held.items() if name.startswith("gpu/")]

    def reserve_ports(self, preferred: dict[str, tuple[int, int]]) -> dict[str, int]:
        """Give each name the ports in a row that it asks for, and return the first port of every name.

        It keeps those that it has if they are still free, and otherwise gets the next free ones from its first on.
        """
        for name, (first, count) in preferred.items():
            own = self._ports.get(name, range(0))
            if len(own) >= count and all(map(port_is_free, own[:count])):
                continue
            for port in range(first, first + 1000):
                ports = range(port, port + count)
                if all(f"port/{one}" not in self._held and port_is_free(one) for one in ports) and self._take_all(
                    ports
                ):
                    self._ports[name] = ports
                    break
            else:
                raise OSError(f"no free port from {first} to {first + 999}")
        return {name: ports[0] for name, ports in self._ports.items()}

    def _take_all(self, ports: range) -> bool:
        taken = list(takewhile(self._take, (f"port/{port}" for port in ports)))
        for name in taken if len(taken) < len(ports) else ():
            self._release(name)
        return len(taken) == len(ports)

    def _take(self, name: str) -> bool:
        if name in self._held:
            return True
        listener = socket.socket(socket.AF_UNIX)
        try:
            listener.bind(_PREFIX + name)
        except OSError as error:
            listener.close()
            if error.errno == errno.EADDRINUSE:
                return False
            raise
        listener.listen(16)
        self._held[name] = listener
        if name.startswith("gpu/"):
            threading.Thread(target=self._answer, args=(listener,), daemon=True).start()
        return True

    def _release(self, name: str) -> None:
        with self._held.pop(name) as listener:
            listener.shutdown(socket.SHUT_RDWR)  # Wakes the thread in accept().

    def _answer(self, listener: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while True:
                with listener.accept()[0] as asker, contextlib.suppress(ConnectionError):
                    asker.sendall(self._card)


def holder_of(name: str) -> Claimant:
    """What the holder says of itself. Empty if it does not answer."""
    with contextlib.suppress(OSError, ValueError), socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(0.5)
        connection.connect(_PREFIX + name)
        card = json.loads(connection.recv(4096))
        return cast(Claimant, card) if isinstance(card, dict) else {}
    return {}


def port_is_free(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("", port))
        except OSError:
            return False
    return True
