"""Commands on an SSH host, over the connections of the user's own OpenSSH client."""

import socket
import threading
from contextlib import ExitStack, suppress

from orchestrator.hosts.shell import Sink
from orchestrator.hosts.ssh import control
from orchestrator.hosts.ssh.master import Master
from orchestrator.hosts.ssh.remote import RemoteCommand, RemoteShell
from orchestrator.hosts.ssh.sessions import Sessions

# Another login may ask for a second factor again, so brief commands get time to make room first.
_PATIENCE_S = 2.0


class OpenSshCommand(RemoteCommand):
    def __init__(self, line: socket.socket, stream: socket.socket, errors: socket.socket, sink: Sink | None) -> None:
        self.stream = stream
        self._sockets = (line, stream, errors)
        self._status: int | None = None
        self._ended = threading.Event()
        threading.Thread(target=self._watch, args=(line,), daemon=True).start()
        super().__init__(errors.recv, sink)

    def _watch(self, line: socket.socket) -> None:
        self._status = control.exit_status(line)
        self._ended.set()

    def wait(self, timeout: float) -> int | None:
        self._ended.wait(timeout)
        return self._status

    def is_open(self) -> bool:
        return not self._ended.is_set()

    def close(self) -> None:
        for end in self._sockets:
            with suppress(OSError), end:
                end.shutdown(socket.SHUT_RDWR)
        self._ended.set()


class OpenSshShell(RemoteShell):
    def __init__(self, master: Master, name: str) -> None:
        self.name = name
        self._sessions = Sessions(master, _PATIENCE_S)

    def _start_sh(self, on_stderr: Sink | None) -> RemoteCommand:
        return self._sessions.open(lambda master: _session(master, on_stderr))

    def close(self) -> None:
        self._sessions.close()


def _session(master: Master, on_stderr: Sink | None) -> OpenSshCommand | None:
    with ExitStack() as ours:
        line = ours.enter_context(control.connect(master.connect(), master.target.timeout))
        (stream, far_stream), (errors, far_errors) = socket.socketpair(), socket.socketpair()
        ours.enter_context(stream)
        ours.enter_context(errors)
        with far_stream, far_errors:
            if not control.start_sh(line, far_stream, far_errors):
                return None
        ours.pop_all()
    return OpenSshCommand(line, stream, errors, on_stderr)
