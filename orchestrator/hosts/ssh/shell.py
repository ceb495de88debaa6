"""Commands on an SSH host.

The login shell, whichever it is, is only asked to run `sh`. The command follows on standard input, quoted once,
and a marker tells where the login's own output ends.
"""

import secrets
import shlex
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

import paramiko

from orchestrator.errors import BedError, LinkError
from orchestrator.hosts.shell import Command, Shell, Sink
from orchestrator.hosts.ssh.connection import Connection

_MAX_GREETING = 1 << 18
_LOGIN_SHELL_TIMEOUT = 30.0


class SshCommand(Command):
    def __init__(self, channel: paramiko.Channel, marker: bytes, on_stderr: Sink | None) -> None:
        self.stream = self._channel = channel
        self._marker: bytes | None = marker
        super().__init__(self._read_errors, on_stderr)

    def _read_errors(self) -> bytes:
        greeting = b""
        while True:
            try:
                data = self._channel.recv_stderr(65536)
            except TimeoutError:
                continue
            if not data or self._marker is None:
                return data or greeting
            greeting = greeting[-4096:] + data
            if self._marker in greeting:
                data, greeting, self._marker = greeting.partition(self._marker)[2], b"", None
                if data:
                    return data

    def wait(self, timeout: float) -> int | None:
        self._channel.status_event.wait(timeout)
        return self._channel.exit_status if self._channel.exit_status >= 0 else None

    def is_open(self) -> bool:
        return not (self._channel.closed or self._channel.eof_received)

    def close(self) -> None:
        with suppress(OSError, EOFError, paramiko.SSHException):
            self._channel.close()


class SshShell(Shell):
    def __init__(self, connection: Connection, name: str) -> None:
        self.name = name
        self._connection = connection

    def open(self, argv: Sequence[str], on_stderr: Sink | None = None) -> Command:
        channel, marker = self._session(), f"@{secrets.token_hex(6)}@"
        # paramiko waits for ever for the answer to `exec`.
        watchdog = threading.Timer(self._connection.target.timeout, channel.get_transport().close)
        watchdog.daemon = True
        watchdog.start()
        command = SshCommand(channel, marker.encode(), on_stderr)
        try:
            try:
                channel.exec_command("sh")
            finally:
                watchdog.cancel()
            channel.settimeout(_LOGIN_SHELL_TIMEOUT)
            # The braces make sh read it all before the marker, after which the input is the command's.
            script = f"{{ printf {marker}; printf {marker} >&2; exec {shlex.join(argv)}; }}\n"
            channel.sendall(script.encode(errors="surrogateescape"))
            self._skip_greeting(command, marker.encode())
        except (OSError, EOFError, paramiko.SSHException) as error:
            command.close()
            raise LinkError(
                f"{self.name}: the SSH link was lost ({str(error) or 'no answer'}). Check the host."
            ) from None
        return command

    def _session(self) -> paramiko.Channel:
        """sshd allows ten sessions on a connection by default. Most of ours are brief, so a place soon frees up."""
        timeout = self._connection.target.timeout
        deadline = time.monotonic() + timeout
        while True:
            try:
                return self._connection.channel(lambda transport: transport.open_session(timeout=timeout))
            except paramiko.ChannelException:
                if time.monotonic() > deadline:
                    raise BedError(f"{self.name}: sshd refuses another session. Raise its MaxSessions.") from None
                time.sleep(0.05)

    def _skip_greeting(self, command: SshCommand, marker: bytes) -> None:
        greeting = bytearray()
        while not greeting.endswith(marker):
            if not (byte := command.stream.recv(1)) or len(greeting) > _MAX_GREETING:
                if not byte and command.wait(1) is None:
                    raise EOFError("closed")
                said = f"{greeting[-200:].decode(errors='replace')} {command.errors()[-200:]}".strip()
                command.close()
                raise BedError(f"{self.name}: the account's login shell does not run `sh`: {said}. Check the account.")
            greeting += byte

    def close(self) -> None:
        self._connection.close()
