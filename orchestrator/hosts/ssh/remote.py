"""Commands on an SSH host, whichever client carries them.

The login shell, whichever it is, is only asked to run `sh`. The command follows on standard input, quoted once,
and a marker tells where the login's own output ends.
"""

import secrets
import shlex
from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress

import paramiko

from orchestrator.errors import BedError, LinkError
from orchestrator.hosts.shell import Command, Shell, Sink

BROKEN = (OSError, EOFError, paramiko.SSHException)
_MAX_GREETING = 1 << 18
_LOGIN_SHELL_TIMEOUT = 30.0


class RemoteCommand(Command):
    def __init__(self, receive_errors: Callable[[int], bytes], on_stderr: Sink | None) -> None:
        self.marker = f"@{secrets.token_hex(6)}@"
        self._receive_errors = receive_errors
        self._greeted = False
        super().__init__(self._read_errors, on_stderr)

    def _read_errors(self) -> bytes:
        greeting = b""
        while True:
            try:
                data = self._receive_errors(65536)
            except TimeoutError:
                continue
            if not data or self._greeted:
                return data or greeting
            greeting = greeting[-4096:] + data
            if (marker := self.marker.encode()) in greeting:
                data, greeting, self._greeted = greeting.partition(marker)[2], b"", True
                if data:
                    return data


class RemoteShell(Shell):
    @abstractmethod
    def _start_sh(self, on_stderr: Sink | None) -> RemoteCommand: ...

    def open(self, argv: Sequence[str], on_stderr: Sink | None = None) -> Command:
        command = None
        try:
            command = self._start_sh(on_stderr)
            command.stream.settimeout(_LOGIN_SHELL_TIMEOUT)
            # The braces make sh read it all before the marker, after which the input is the command's.
            script = f"{{ printf {command.marker}; printf {command.marker} >&2; exec {shlex.join(argv)}; }}\n"
            with suppress(ConnectionError):  # The login shell has ended already, and what it printed says why.
                command.stream.sendall(script.encode(errors="surrogateescape"))
            self._skip_greeting(command)
        except BROKEN as error:
            if command:
                command.close()
            raise LinkError(
                f"{self.name}: the SSH link was lost ({str(error) or 'no answer'}). Check the host."
            ) from None
        return command

    def _skip_greeting(self, command: RemoteCommand) -> None:
        greeting, marker = bytearray(), command.marker.encode()
        while not greeting.endswith(marker):
            try:
                byte = command.stream.recv(1)
            except ConnectionResetError:  # It ended with input unread.
                byte = b""
            if not byte or len(greeting) > _MAX_GREETING:
                if not byte and command.wait(1) is None:
                    raise EOFError("closed")
                said = f"{greeting[-200:].decode(errors='replace')} {command.errors()[-200:]}".strip()
                command.close()
                raise BedError(f"{self.name}: the account's login shell does not run `sh`: {said}. Check the account.")
            greeting += byte
