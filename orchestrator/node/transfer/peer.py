"""The two ends of a transfer between hosts.

Each end takes its orders as JSON lines on standard input, and stops when that closes. Both hold the same
certificate, made for this transfer, and accept no other.
"""

from __future__ import annotations

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from typing import IO, TYPE_CHECKING, TypedDict

from .archive import CHUNK, ArchiveError, pieces
from .lanes import SILENCE_S, Lane, spread

if TYPE_CHECKING:
    import ssl

_CONNECT_S = 3
_LISTEN_S = 60


class SendJob(TypedDict):
    identity: str
    addresses: list[str]
    script: str
    layers: list[str]
    patience: float


class ReceiveJob(TypedDict):
    identity: str
    endpoints: list[tuple[str, int]]
    number: int
    argv: list[str]


def send(job: SendJob) -> None:
    """Listen until the controller says who got through. The others' share goes to standard output."""
    links: dict[int, socket.socket] = {}
    listeners = {}
    for address in job["addresses"]:
        with suppress(OSError, ImportError, AttributeError):  # No ssl or memfd in this Python: all are relayed.
            context = _context(job["identity"], server=True)
            listeners[address] = socket.create_server((address, 0))
            threading.Thread(target=_admit, args=(listeners[address], context, links), daemon=True).start()
    _tell(ports={address: listener.getsockname()[1] for address, listener in listeners.items()})
    signal.alarm(_LISTEN_S)
    orders = json.loads(sys.stdin.buffer.readline() or sys.exit(1))
    signal.alarm(0)
    for listener in listeners.values():
        with listener, suppress(OSError):
            listener.shutdown(socket.SHUT_RDWR)
    lanes = [Lane(links[number].sendall, links[number].close, omit) for number, omit in orders["direct"]]
    if orders["relay"] is not None:
        lanes.append(Lane(_write, lambda: None, orders["relay"]))
    producer = _start(["sh"], stdout=subprocess.PIPE)
    assert producer.stdin and producer.stdout
    with producer.stdin:
        producer.stdin.write(os.fsencode(job["script"]))
    with producer.stdout, suppress(ArchiveError):  # The producer's own complaint says more.
        spread(pieces(producer.stdout.read, job["layers"]), lanes, job["patience"])
    for lane in lanes:
        if not lane.stalled:
            lane.thread.join(SILENCE_S)
    os._exit(1 if producer.wait() else 0)


def receive(job: ReceiveJob) -> None:
    """Connect, and feed what arrives to the consumer, whose standard error is ours."""
    link = _connect(job)
    _tell(connected=link is not None)
    if link is None:
        return
    with tempfile.TemporaryFile() as output:
        consumer = _start(job["argv"], stdout=output)
        assert consumer.stdin
        moved, told = 0, 0.0
        with suppress(OSError), link, consumer.stdin:
            while data := link.recv(CHUNK):
                consumer.stdin.write(data)
                moved += len(data)
                if time.monotonic() - told > 0.25:
                    told = time.monotonic()
                    _tell(moved=moved)
        status = consumer.wait()
        output.seek(0)
        _tell(moved=moved, status=status, output=os.fsdecode(output.read()))
    os._exit(0)


def _start(argv: list[str], stdout: int | IO[bytes]) -> subprocess.Popen[bytes]:
    """A child that ends, and we with it, when the controller goes."""
    child = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=stdout, start_new_session=True)

    def watch() -> None:
        with suppress(OSError):
            os.read(0, 1)
        with suppress(OSError):
            os.killpg(child.pid, signal.SIGKILL)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    return child


def _context(identity: str, server: bool) -> ssl.SSLContext:
    import ssl

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_REQUIRED
    # OpenSSL wants a path, and the key must touch no disk.
    with open(os.memfd_create("identity"), "w") as file:
        file.write(identity)
        file.flush()
        context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
        context.load_verify_locations(f"/proc/self/fd/{file.fileno()}")
    return context


def _admit(listener: socket.socket, context: ssl.SSLContext, links: dict[int, socket.socket]) -> None:
    def greet(caller: socket.socket) -> None:
        with suppress(OSError, ValueError):
            caller.settimeout(_CONNECT_S)
            link = context.wrap_socket(caller, server_side=True)
            if links.setdefault(int(link.recv(16)), link) is link:
                link.settimeout(SILENCE_S)
                link.sendall(b"+")

    with suppress(OSError):
        while True:
            threading.Thread(target=greet, args=(listener.accept()[0],), daemon=True).start()


def _connect(job: ReceiveJob) -> socket.socket | None:
    for address, port in job["endpoints"]:
        with suppress(OSError):
            context = _context(job["identity"], server=False)
            link = context.wrap_socket(socket.create_connection((address, port), _CONNECT_S))
            link.sendall(b"%d" % job["number"])
            if link.recv(1) == b"+":
                # A source that lost power sends no reset.
                link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
                for option, value in ((socket.TCP_KEEPIDLE, 20), (socket.TCP_KEEPINTVL, 5), (socket.TCP_KEEPCNT, 6)):
                    link.setsockopt(socket.IPPROTO_TCP, option, value)
                link.settimeout(SILENCE_S)
                return link
    return None


def _tell(**message: object) -> None:
    _write(json.dumps(message).encode() + b"\n")


def _write(data: bytes) -> None:
    view = memoryview(data)
    while view:
        view = view[os.write(1, view) :]
