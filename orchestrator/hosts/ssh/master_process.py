"""An `ssh` process of ours that holds a connection open, with its socket in a private folder."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from orchestrator.hosts.ssh import control

# ssh shares our terminal to ask its questions, but must outlast a Ctrl-C there, since clean-up needs it.
# It ends, with any open question and its folder, when our end of its standard input closes, even if we were killed.
_TETHER = """
trap '' INT QUIT HUP
exec 3<&0 </dev/null
{ read -r _ <&3; kill $$ $(cat "$0/ask.pid"); rm -rf "$0"; } 2>/dev/null &
exec "$@" 3<&- >&2
"""
# ssh's own prompt ends in no newline, so our progress line would overwrite it.
_ASK = r"""#!/bin/sh
exec 3>&1 </dev/tty >/dev/tty
modes=$(stty -g)
trap 'stty "$modes"; rm -f "$0.pid"' EXIT
trap 'exit 1' TERM
echo $$ >"$0.pid"
stty -echo
printf '\r\033[K%s\n' "$1"
IFS= read -r answer && printf '%s\n' "$answer" >&3
"""


class MasterProcess:
    def __init__(self, arguments: list[str], terminal: bool, may_ask: bool) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="orchestrator-ssh-", dir="/tmp"))  # A socket's path must be short.
        self.socket, self._terminal = str(self._folder / "master"), terminal
        argv = ["ssh", "-N", "-M", "-S", self.socket, *([] if may_ask else ["-oBatchMode=yes"]), *arguments]
        with open(self._folder / "log", "ab") as log:
            self._log = open(log.name, errors="replace")  # noqa: SIM115
            self._child = subprocess.Popen(
                ["sh", "-c", _TETHER, self._folder, *argv],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=self._environment(may_ask),
                start_new_session=not terminal,
            )

    def _environment(self, may_ask: bool) -> dict[str, str]:
        if not self._terminal:
            return {"SSH_ASKPASS_REQUIRE": "force" if may_ask else "never", **os.environ}
        ask = self._folder / "ask"
        ask.write_text(_ASK)
        ask.chmod(0o700)
        if "SSH_ASKPASS_REQUIRE" in os.environ or not os.access(ask, os.X_OK):  # /tmp may be mounted noexec.
            return dict(os.environ)
        return {**os.environ, "SSH_ASKPASS": str(ask), "SSH_ASKPASS_REQUIRE": "force"}

    def wait_for_login(self, timeout: float) -> str | None:
        """Return None once it has logged in, or else the reason why it has not."""
        deadline, said = time.monotonic() + timeout, ""
        with self._log:
            while time.monotonic() < deadline:
                ended = self._child.poll() is not None
                said += (news := self._log.read())
                if ended:
                    lines = [line for line in said.splitlines() if line.strip() and "Disconnected from" not in line]
                    return lines[-1].strip(". ") if lines else "the connection was closed"
                if news and self._terminal:  # A second factor's instructions come this way.
                    print(news, end="", file=sys.stderr, flush=True)
                if control.answers(self.socket):
                    return None
                time.sleep(0.02)
        return f"the login took more than {timeout:g} s"

    def close(self) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._child.communicate(timeout=2)
        self._child.kill()
        self._child.wait()
        shutil.rmtree(self._folder, ignore_errors=True)
