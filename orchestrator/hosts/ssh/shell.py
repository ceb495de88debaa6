"""Commands on an SSH host, over paramiko's connections."""

import threading
from contextlib import suppress

import paramiko

from orchestrator.hosts.shell import Sink
from orchestrator.hosts.ssh.connection import Connection
from orchestrator.hosts.ssh.remote import BROKEN, RemoteCommand, RemoteShell
from orchestrator.hosts.ssh.sessions import Sessions


class SshCommand(RemoteCommand):
    def __init__(self, channel: paramiko.Channel, on_stderr: Sink | None) -> None:
        self.stream = self._channel = channel
        super().__init__(channel.recv_stderr, on_stderr)

    def wait(self, timeout: float) -> int | None:
        self._channel.status_event.wait(timeout)
        return self._channel.exit_status if self._channel.exit_status >= 0 else None

    def is_open(self) -> bool:
        return not (self._channel.closed or self._channel.eof_received)

    def close(self) -> None:
        with suppress(*BROKEN):
            self._channel.close()


class SshShell(RemoteShell):
    def __init__(self, connection: Connection, name: str) -> None:
        self.name = name
        self._timeout = connection.target.timeout
        self._sessions = Sessions(connection, patience=0)

    def _start_sh(self, on_stderr: Sink | None) -> RemoteCommand:
        channel = self._sessions.open(self._session)
        # paramiko waits for ever for the answer to `exec`.
        watchdog = threading.Timer(self._timeout, channel.get_transport().close)
        watchdog.daemon = True
        watchdog.start()
        try:
            channel.exec_command("sh")
        finally:
            watchdog.cancel()
        return SshCommand(channel, on_stderr)

    def _session(self, connection: Connection) -> paramiko.Channel | None:
        with suppress(paramiko.ChannelException):
            return connection.channel(lambda transport: transport.open_session(timeout=self._timeout))
        return None

    def close(self) -> None:
        self._sessions.close()
