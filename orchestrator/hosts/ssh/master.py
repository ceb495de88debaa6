"""One OpenSSH connection: the user's open ControlMaster, or else a master of our own."""

import os
import re
import shlex
import sys
import threading
import time

from orchestrator.errors import BedError, LinkError
from orchestrator.hosts.ssh import control
from orchestrator.hosts.ssh.auth import LoginError
from orchestrator.hosts.ssh.config import Target
from orchestrator.hosts.ssh.master_process import MasterProcess

_LOGIN_S = 30.0
_QUESTIONS_S = 300.0
_REFUSED = re.compile(r"Permission denied|authentication failures|Host key verification failed")
_asking = threading.Lock()
_logging_in = threading.Semaphore(8)  # A ProxyCommand logs in to its bastion for each host. See MaxStartups.


class Master:
    def __init__(self, target: Target, via: "Master | None", further: bool = False) -> None:
        self.target = target
        self._via, self._further = via, further
        self._own: MasterProcess | None = None
        self._failure: tuple[float, BedError] | None = None
        self._lock = threading.Lock()

    def another(self) -> "Master":
        return Master(self.target, self._via, further=True)

    def is_live(self) -> bool:
        return self._live_socket() is not None

    def is_in_use(self) -> bool:
        """Return whether OpenSSH is logged in, or is logging in, to this host or to a bastion on the way."""
        return self._lock.locked() or self.is_live() or bool(self._via and self._via.is_in_use())

    def _live_socket(self) -> str | None:
        own = self._own
        paths = (own and own.socket, None if self._further else self.target.control_path)
        return next((path for path in paths if path and control.answers(path)), None)

    def connect(self) -> str:
        """Return the path of a live master's socket, logging in if there is none."""
        asked = time.monotonic()
        if path := self._live_socket():
            return path
        with self._lock:
            if path := self._live_socket():
                return path
            try:
                return self._log_in(asked)
            except BedError as error:
                self._end_own()
                self._failure = (time.monotonic(), error)
                raise

    def _log_in(self, asked: float) -> str:
        def check() -> None:
            if self._failure and self._failure[0] > asked:
                raise self._failure[1]  # It failed or was closed while we queued.

        check()
        arguments = [*self._proxy(), *self.target.overrides, *self.target.arguments]
        terminal = bool(sys.stdin and sys.stdin.isatty())
        may_ask = terminal or bool(os.environ.get("SSH_ASKPASS"))
        with _asking if may_ask else _logging_in:
            check()
            if terminal and self._further:
                print(f"\n{self.target.alias}: all sessions are in use, so ssh logs in once more.", file=sys.stderr)
            self._end_own()
            process = self._own = MasterProcess(arguments, terminal, may_ask)
            said = process.wait_for_login(_QUESTIONS_S if may_ask else self.target.timeout + _LOGIN_S)
        if said is None:
            return process.socket
        raise self._explain(said, may_ask)

    def _proxy(self) -> list[str]:
        """Hosts behind one bastion share its master, so that it asks its questions once."""
        if not self._via:
            return []
        address = f"[{self.target.hostname}]:{self.target.port}"
        # With this ProxyCommand, a master that has just ended is an error and not a reason to log in.
        argv = ["ssh", "-F", os.devnull, "-S", self._via.connect(), "-oProxyCommand=false", "-W", address, "bastion"]
        return [f"-oProxyCommand={shlex.join(argv).replace('%', '%%')}"]

    def _explain(self, said: str, may_ask: bool) -> BedError:
        target = self.target
        if not _REFUSED.search(said):
            return LinkError(
                f"{target.alias}: cannot be reached at {target.hostname} port {target.port}: {said}. "
                f"Check that `ssh {target.alias}` works."
            )
        if "Host key" in said:
            return LoginError(target, f"ssh said `{said}`", f"Run `ssh {target.alias}` to see why, and check the key.")
        fact = f"ssh said `{said}`" + ("" if may_ask else ", and there is no terminal to ask on")
        if self._further:
            return LoginError(target, fact, "Run on a terminal or on that host, or use fewer nodes.")
        setting = "" if target.control_path else "set `ControlPath ~/.ssh/%C` in the SSH configuration and "
        command = shlex.join(["ssh", "-fNM", *target.arguments])
        return LoginError(target, fact, f"To log in beforehand, {setting}open a ControlMaster with `{command}`.")

    def _end_own(self) -> None:
        own, self._own = self._own, None
        if own:
            own.close()

    def close(self) -> None:
        """The user's master stays open."""
        self._failure = (time.monotonic(), LinkError(f"{self.target.alias}: the link is closed."))
        self._end_own()
