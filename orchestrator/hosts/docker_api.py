"""The Docker SDK over a host's own shell.

The SDK's SSH transport logs in again for every client and ignores most of the user's configuration. Here its
requests travel through `docker system dial-stdio`, on the connection that we already have.
"""

import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import docker
import docker.errors
import requests
import urllib3.connection
import urllib3.connectionpool
from docker.transport.basehttpadapter import BaseHTTPAdapter

from orchestrator.errors import BedError, LinkError
from orchestrator.hosts.shell import Command, Shell

_TIMEOUT = 120
_DIAL = ["sh", "-c", "exec docker system dial-stdio"]


class EngineRefusalError(BedError):
    """The Docker engine answered with an error."""

    def __init__(self, text: str, explanation: str, status: int | None) -> None:
        super().__init__(text)
        self.explanation = explanation
        self.status = status


class DockerClient:
    """A client of one host's Docker engine."""

    def __init__(self, shell: Shell) -> None:
        self.shell = shell
        self._client: docker.APIClient | None = None
        self._pool = _Pool(shell)
        self._lock = threading.Lock()

    @contextmanager
    def api(self, what: str) -> Iterator[docker.APIClient]:
        """The client. Its errors become ours, saying `what` could not be done."""
        try:
            yield self._connected()
        except docker.errors.APIError as error:
            explanation = str(error.explanation).strip()
            text = f"{self.shell.name}: Docker could not {what}: {explanation}"
            raise EngineRefusalError(text, explanation, error.status_code) from None
        except (requests.RequestException, urllib3.exceptions.HTTPError, docker.errors.DockerException, EOFError):
            raise self._no_engine(what) from None

    def _connected(self) -> docker.APIClient:
        with self._lock:
            if self._client is None:
                client = docker.APIClient("unix:///unused", version="1.41", timeout=_TIMEOUT)
                client.trust_env = False
                client.mount("http+docker://", _Adapter(self._pool))
                client._version = client.version(api_version=False)["ApiVersion"]  # type: ignore[attr-defined]
                self._client = client
            return self._client

    def _no_engine(self, what: str) -> BedError:
        said = self._pool.last.errors() if self._pool.last else ""
        if not said:
            return LinkError(f"{self.shell.name}: Docker did not answer when asked to {what}. Check the host.")
        remedy = "Start the Docker engine"
        if "permission denied" in said.lower():
            remedy = "Add the account to the `docker` group"
        elif "not found" in said:
            remedy = "Install Docker"
        return BedError(
            f"{self.shell.name}: Docker is not usable: {said.splitlines()[-1]}. {remedy}, or use `runtime: process`."
        )

    def close(self) -> None:
        self._pool.close()


class _Socket(io.RawIOBase):
    """As much of a socket as http.client uses."""

    def __init__(self, command: Command) -> None:
        self.command = command
        self.sendall = command.stream.sendall
        self.settimeout = command.stream.settimeout

    def makefile(self, mode: str) -> io.BufferedReader:
        return io.BufferedReader(_Reader(self))

    def __del__(self) -> None:
        # Not in close(): http.client closes a socket whose reply is still being read.
        self.command.close()


class _Reader(io.RawIOBase):
    def __init__(self, socket: _Socket) -> None:
        self._socket = socket

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._socket.command.stream.recv(len(buffer))
        buffer[: len(data)] = data
        return len(data)


class _Connection(urllib3.connection.HTTPConnection):
    pool: "_Pool"

    def connect(self) -> None:
        command = self.pool.last = self.pool.shell.open(_DIAL)
        self.sock = _Socket(command)
        command.stream.settimeout(_TIMEOUT)

    @property
    def is_connected(self) -> bool:
        return isinstance(self.sock, _Socket) and self.sock.command.is_open()


class _Pool(urllib3.connectionpool.HTTPConnectionPool):
    """One pool for every URL. The SDK's pool for each would use up sshd's sessions."""

    def __init__(self, shell: Shell) -> None:
        super().__init__("localhost", maxsize=2, block=False)
        self.shell = shell
        self.last: Command | None = None

    def _new_conn(self) -> Any:
        connection = _Connection("localhost")
        connection.pool = self
        return connection


class _Adapter(BaseHTTPAdapter):
    def __init__(self, pool: _Pool) -> None:
        super().__init__()
        self._pool = pool

    def get_connection(self, url: Any, proxies: Any = None) -> Any:
        return self._pool

    def request_url(self, request: Any, proxies: Any) -> str:
        return str(request.path_url)
