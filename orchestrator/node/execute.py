"""`orchestrator exec`: a user's command in the node's environment."""

from __future__ import annotations

import json
import os
import pty
import sys

from . import identity, wire
from .processes import MARKER


def execute(folder: str, terminal: str, argv: list[str]) -> int:
    """`terminal` is `ROWSxCOLUMNS`, or `-` for none."""
    start = os.getcwd()
    connection = wire.connect(folder)
    if connection is None:
        print("the node's supervisor is not running", file=sys.stderr)
        return wire.NO_SUPERVISOR
    with connection, connection.makefile("rb") as replies:
        connection.sendall(b'{"op": "environment"}\n')
        env = json.loads(replies.readline())["env"]
    os.chdir(start)
    identity.raise_file_limit()
    identity.become_owner_of(folder)
    os.environ.clear()
    os.environ.update(env, **{MARKER: f"{os.path.basename(folder)}/exec"})
    if terminal != "-":
        os.environ.setdefault("TERM", "xterm")
        sized = ["sh", "-c", 'stty rows "$1" cols "$2"; shift 2; exec "$@"', "sh", *terminal.split("x"), *argv]
        return abs(os.waitstatus_to_exitcode(pty.spawn(sized)))
    try:
        os.execvp(argv[0], argv)
    except OSError as error:
        print(f"cannot run {argv[0]}: {error.strerror}", file=sys.stderr)
        return 127
