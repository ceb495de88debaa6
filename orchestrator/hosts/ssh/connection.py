"""One SSH connection, made when first needed and again when it is lost."""

import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import paramiko
from paramiko.ssh_exception import IncompatiblePeer

from orchestrator.errors import BedError, LinkError
from orchestrator.hosts.local import LocalCommand
from orchestrator.hosts.ssh import auth, host_keys
from orchestrator.hosts.ssh.config import Target, resolve
from orchestrator.hosts.ssh.remote import BROKEN
from orchestrator.spec.topology import SshOptions

_KEEPALIVE = 15
_WINDOW = 8 << 20
_MAX_HOPS = 8
# By default sshd starts dropping logins at ten at once, and a ProxyCommand logs in to its bastion for each host.
_proxied_logins = threading.Semaphore(8)


class Connection:
    def __init__(self, target: Target, via: "Connection | None") -> None:
        self.target = target
        self.via = via
        self._transport: paramiko.Transport | None = None
        self._proxy: LocalCommand | None = None
        self._failure: tuple[float, BedError] | None = None
        self._lock = threading.Lock()

    def another(self) -> "Connection":
        return Connection(self.target, self.via)

    def is_live(self) -> bool:
        return bool((transport := self._transport) and transport.is_active())

    def connect(self) -> None:
        self.transport()

    def transport(self) -> paramiko.Transport:
        asked = time.monotonic()
        with self._lock:
            if self._failure and self._failure[0] > asked:
                raise self._failure[1]  # It failed while we queued. Sixteen hosts need not each try their bastion.
            if self._transport is None or not self._transport.is_active():
                self.close()
                try:
                    self._transport = self._connect_with_retries()
                except BedError as error:
                    # A host that took long to fail is not tried again at once by each step of clean-up.
                    self._failure = (time.monotonic() + (time.monotonic() - asked) / 4, error)
                    raise
            return self._transport

    def channel(self, opener: Callable[[paramiko.Transport], paramiko.Channel]) -> paramiko.Channel:
        """Raises paramiko's ChannelException if the host says no. A dead connection is dropped, to be made again."""
        transport = self.transport()
        try:
            return opener(transport)
        except paramiko.ChannelException:
            raise
        except BROKEN as error:
            # Of several refusals at once, paramiko reports only one as such. And a bastion is silent for as long as
            # it tries a host that is down, which must not cost the other hosts their way through it.
            if transport.is_active() and ("Unable to open" in str(error) or _answers(transport)):
                raise paramiko.ChannelException(2, "no answer") from None
            transport.close()
            raise self._unreachable(error) from None

    def _unreachable(self, error: BaseException) -> LinkError:
        target = self.target
        said = self._proxy.errors() if self._proxy else ""
        told = getattr(error, "strerror", None) or getattr(error, "text", None) or str(error).strip(". ")
        reason = said or told or "the connection was closed"
        return LinkError(
            f"{target.alias}: cannot be reached at {target.hostname} port {target.port}: {reason}. "
            f"Check that `ssh {target.alias}` works."
        )

    def _connect_with_retries(self) -> paramiko.Transport:
        """A busy sshd drops a new connection at once, and takes it a moment later."""
        for pause in (0.2, 0.6, None):
            began = time.monotonic()
            try:
                if not self.target.proxy_command:
                    return self._connect()
                with _proxied_logins:
                    return self._connect()
            except IncompatiblePeer as error:
                self.close()
                raise auth.LoginError(self.target, str(error)) from None
            except BROKEN as error:
                dropped = isinstance(error, EOFError | ConnectionResetError) or "banner" in str(error)
                failure = self._unreachable(error)
                self.close()
                if pause is None or not dropped or time.monotonic() - began > 3:
                    break
                time.sleep(pause)
        raise failure

    def _connect(self) -> paramiko.Transport:
        target = self.target
        transport = paramiko.Transport(self._socket(), default_window_size=_WINDOW)
        try:
            transport.banner_timeout = transport.handshake_timeout = target.timeout
            known = host_keys.known_keys(target)
            host_keys.prefer_known(transport, known)
            transport.start_client(timeout=target.timeout + 1)
            host_keys.verify(target, transport.get_remote_server_key(), known)
            auth.log_in(transport, target)
            transport.set_keepalive(_KEEPALIVE)
        except BaseException:
            transport.close()
            raise
        return transport

    def _socket(self) -> Any:
        target = self.target
        if self.via:
            address = (target.hostname, target.port)
            return self.via.channel(
                lambda jump: jump.open_channel("direct-tcpip", address, ("127.0.0.1", 0), timeout=target.timeout)
            )
        if target.proxy_command:
            self._proxy = LocalCommand(["sh", "-c", f"exec {target.proxy_command}"], None)
            return self._proxy.stream
        direct = socket.create_connection((target.hostname, target.port), target.timeout)
        direct.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Without it every command waits 40 ms.
        return direct

    def close(self) -> None:
        if self._transport:
            with suppress(*BROKEN):
                self._transport.close()
        if self._proxy:
            self._proxy.close()
        self._transport = self._proxy = None


def _answers(transport: paramiko.Transport) -> bool:
    try:
        transport.open_session(timeout=3).close()
    except BROKEN as error:
        return isinstance(error, paramiko.ChannelException)
    return True


class Connections:
    """All of a command's connections. Hosts behind one bastion share a single login to it."""

    def __init__(self) -> None:
        self._all: dict[tuple[object, ...], Connection] = {}
        self._lock = threading.Lock()

    def to(self, destination: str, options: SshOptions, jumps: tuple[str, ...] = (), depth: int = 0) -> Connection:
        """`jumps` replaces the destination's own ProxyJump, as for the later hops of a chain."""
        if depth > _MAX_HOPS:
            raise BedError(f"{destination}: ProxyJump leads in a circle. Exempt the bastion in the SSH configuration.")
        target = resolve(destination, options)
        jumps = jumps or target.jumps
        via = self.to(jumps[-1], options, jumps[:-1], depth + 1) if jumps else None
        key = (target.hostname, target.port, target.user, target.proxy_command, via)
        with self._lock:
            return self._all.setdefault(key, Connection(target, via))

    def close(self) -> None:
        for connection in reversed(self._all.values()):
            connection.close()
