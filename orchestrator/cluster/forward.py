"""A loopback port of this machine that leads to a port on a node, over the login that we already have."""

import socket
import threading
from contextlib import suppress

from orchestrator.errors import BedError
from orchestrator.hosts.shell import Command
from orchestrator.node import relay
from orchestrator.providers.node import Node


class Forward:
    def __init__(self, node: Node, host: str, port: int, here: int = 0) -> None:
        self._node, self._target = node, [host, str(port)]
        self._command, self._relay = self._open()
        self._listener = socket.create_server(("127.0.0.1", here), backlog=1024)
        self.port: int = self._listener.getsockname()[1]
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def _open(self) -> tuple[Command, relay.Relay]:
        command = self._node.runtime.open("relay", *self._target)
        command.stream.settimeout(None)
        near = relay.Relay(command.stream.recv, command.stream.sendall)
        threading.Thread(target=near.run, daemon=True).start()
        return command, near

    def _accept(self) -> None:
        while True:
            try:
                connection, _ = self._listener.accept()
            except OSError:
                return
            if self._relay.ended:  # The link was lost. While it stays so, the connection is closed at once.
                self._command.close()
                with suppress(BedError):
                    self._command, self._relay = self._open()
            self._relay.carry(connection)

    def close(self) -> None:
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join(5)
        self._listener.close()
        self._command.close()
