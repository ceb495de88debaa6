"""One node's supervisor: it runs the jobs, holds the claims, and ends them all when told to or abandoned."""

from __future__ import annotations

import contextlib
import glob
import json
import os
import signal
import socket
import sys
import threading
import time
import traceback
from typing import Any

from . import identity
from .ledger import LABEL
from .logs import Logs
from .requests import Node, RefusedError
from .wire import SOCKET

_ENDING = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_LAST_WORDS = 256 << 10


def supervise(folder: str, detach: bool) -> int:
    os.chdir(folder)
    identity.raise_file_limit()
    if not detach:
        identity.become_owner_of(folder, first=True)
    with open("node.json") as file:
        record = json.load(file)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(SOCKET)
    listener.listen(64)
    if detach:
        if os.fork():
            return 0
        os.setsid()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        log = os.open("supervisor.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        os.dup2(log, 1)
        os.dup2(log, 2)
    identity.become_subreaper()
    logs = Logs(folder, os.environ.pop(LABEL, ""))
    node = Node(folder, record, logs)
    for number in _ENDING:
        signal.signal(number, lambda *_: threading.Thread(target=node.finished.set).start())
    threading.Thread(target=_accept, args=(listener, node), daemon=True).start()
    try:
        node.tend()
        while not node.finished.wait(1):
            node.tend()
    finally:
        node.op_shutdown()
        with contextlib.suppress(OSError):
            os.unlink(SOCKET)
        logs.close()
        if record.get("ephemeral") and not node.halted:
            _print_last_words()
        for number in _ENDING:  # A thread that the handler started while Python exits would never run.
            signal.signal(number, signal.SIG_IGN)
    return 0


def _print_last_words() -> None:
    """An ended pod cannot be entered, but its output can still be read. The logs are masked by now."""
    for path in sorted(glob.glob("jobs/ray-*.log") + glob.glob("jobs/serve-*.log")):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            file.seek(max(0, os.path.getsize(path) - _LAST_WORDS))
            sys.stdout.buffer.write(f"\n==> {path} <==\n".encode() + file.read())
            sys.stdout.buffer.flush()


def _accept(listener: socket.socket, node: Node) -> None:
    while True:
        threading.Thread(target=_serve, args=(listener.accept()[0], node), daemon=True).start()


def _serve(connection: socket.socket, node: Node) -> None:
    with contextlib.ExitStack() as stack, contextlib.suppress(ConnectionError), connection:
        stack.callback(node.lines.pop, connection, None)
        requests = stack.enter_context(connection.makefile("rb"))
        for line in requests:
            if not line.endswith(b"\n"):
                return
            request = json.loads(line)
            operation = request.pop("op")
            node.lines[connection] = request.get("holder")
            reply = _answer(node, operation, request)
            data = reply.pop("data", b"")
            try:
                connection.sendall(json.dumps({**reply, "size": len(data)}).encode() + b"\n" + data)
            finally:
                if operation == "shutdown":
                    node.finished.set()


def _answer(node: Node, operation: str, request: dict[str, Any]) -> dict[str, Any]:
    try:
        node.admit(operation, request.pop("holder", None))
        return dict(getattr(node, f"op_{operation}")(**request) or {})
    except (RefusedError, OSError) as error:
        return {"error": str(error)}
    except Exception as error:
        with contextlib.suppress(OSError):
            print(time.ctime(), traceback.format_exc(), file=sys.stderr, flush=True)
        return {"error": f"the supervisor failed at `{operation}`: {error!r}"}
