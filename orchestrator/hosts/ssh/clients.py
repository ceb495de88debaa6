"""Choose each host's client: the user's open ControlMaster, else paramiko, else OpenSSH where paramiko is refused."""

import threading
from collections.abc import Sequence

from orchestrator.hosts.shell import Command, Shell, Sink
from orchestrator.hosts.ssh.auth import LoginError
from orchestrator.hosts.ssh.connection import Connection, Connections
from orchestrator.hosts.ssh.master import Master
from orchestrator.hosts.ssh.openssh import OpenSshShell
from orchestrator.hosts.ssh.shell import SshShell
from orchestrator.spec.topology import SshOptions


class FallbackShell(Shell):
    def __init__(self, connection: Connection, master: Master, name: str) -> None:
        self.name = name
        self._connection, self._master = connection, master
        self._paramiko, self._openssh = SshShell(connection, name), OpenSshShell(master, name)
        self._uses_openssh = False

    def open(self, argv: Sequence[str], on_stderr: Sink | None = None) -> Command:
        refusal = None
        # A login that fails can lock an account or ring a phone, so paramiko does not try beside an open master.
        if not self._uses_openssh and (self._connection.is_live() or not self._master.is_in_use()):
            try:
                return self._paramiko.open(argv, on_stderr)
            except LoginError as error:
                refusal = error
        try:
            command = self._openssh.open(argv, on_stderr)
        except LoginError as error:
            raise refusal.followed_by(error) if refusal else error from None
        self._uses_openssh = True
        return command

    def close(self) -> None:
        self._paramiko.close()
        self._openssh.close()


class Clients:
    """All of a command's SSH shells. Destinations that mean the same account on the same host share a login."""

    def __init__(self) -> None:
        self._connections = Connections()
        self._masters: dict[Connection, Master] = {}
        self._shells: list[Shell] = []
        self._lock = threading.Lock()

    def shell(self, destination: str, options: SshOptions) -> Shell:
        connection = self._connections.to(destination, options)
        with self._lock:
            self._shells.append(FallbackShell(connection, self._master(connection), destination))
            return self._shells[-1]

    def _master(self, connection: Connection) -> Master:
        via = self._master(connection.via) if connection.via else None
        return self._masters.setdefault(connection, Master(connection.target, via))

    def close(self) -> None:
        for shell in self._shells:
            shell.close()
        for master in reversed(self._masters.values()):
            master.close()
        self._connections.close()
