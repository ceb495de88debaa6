"""Join this terminal to a command on a node."""

import math
import os
import re
import signal
import sys
import termios
import threading
import time
import tty
from contextlib import ExitStack, closing, suppress

from orchestrator.cli.streams import OutputClosedError
from orchestrator.errors import LinkError
from orchestrator.hosts.shell import CHUNK, Stream
from orchestrator.providers.node import Node

_UNREAD_SECONDS = 2.0
# kubectl and srun say this of a command that fails, which would read as the command's own output.
_STATUS_TOLD = re.compile(rb"(?m)^(command terminated|srun: error: \S+: task 0: Exited) with exit code \d+\n")


def run_attached(node: Node, argv: list[str], with_input: bool) -> int:
    node.supervisor.hello()  # A node that is not running is our error, not the command's status.
    interactive = with_input and os.isatty(0) and os.isatty(1)
    size = "{0.lines}x{0.columns}".format(os.get_terminal_size()) if interactive else "-"
    with ExitStack() as stack:
        command = stack.enter_context(closing(node.runtime.open("exec", size, *argv, on_stderr=_write_error)))
        command.stream.settimeout(None)
        if interactive:
            stack.callback(termios.tcsetattr, 0, termios.TCSADRAIN, termios.tcgetattr(0))
            tty.setraw(0)
        threading.Thread(target=_forward_input, args=(command.stream, with_input), daemon=True).start()
        with suppress(ConnectionResetError):  # It ended with input unread.
            if not _forward_output(command.stream):
                return 128 + signal.SIGPIPE
        status = command.wait(threading.TIMEOUT_MAX / 2)
        command.errors()
    if status is None:
        raise LinkError(f"{node.name}: the link was lost before the command ended. Check the host.")
    return status


def _forward_output(stream: Stream) -> bool:
    """Return False if the command goes on printing after our reader has left, as `yes | head` does."""
    deadline = math.inf
    while data := stream.recv(CHUNK):
        if time.monotonic() > deadline:
            return False
        try:
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
        except OutputClosedError:
            deadline = time.monotonic() + _UNREAD_SECONDS
    return True


def _write_error(data: bytes) -> None:
    sys.stderr.buffer.write(_STATUS_TOLD.sub(b"", data))
    sys.stderr.buffer.flush()


def _forward_input(stream: Stream, with_input: bool) -> None:
    with suppress(OSError, EOFError):
        while with_input and (data := os.read(0, 65536)):
            stream.sendall(data)
    with suppress(OSError, EOFError):
        stream.shutdown(1)
