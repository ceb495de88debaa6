"""Wait in a scheduler's queue, and leave it if the controller dies."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from orchestrator import interrupt
from orchestrator.errors import BedError, HeldError
from orchestrator.hosts.shell import Shell
from orchestrator.progress import Progress

FIRST_CONTACT = 30.0
"""A job that starts and then hears from no controller ends itself after this many seconds."""
_LONGEST_PAUSE = 5.0
_QUIET_START = 2.0

# The second try is for a job whose submission was still under way.
_WITHDRAW = """trap '' HUP INT TERM PIPE
read -r word
[ "$word" != stay ] || exit 0
exec >/dev/null 2>&1
"$@"; sleep 3; "$@"
"""


@contextmanager
def withdrawing(shell: Shell, argv: Sequence[str]) -> Iterator[None]:
    """Have `argv` run on the host if this process is killed inside the block. Its death closes the command's input."""
    command = shell.open(["sh", "-c", _WITHDRAW, "sh", *argv])
    try:
        yield
    finally:
        with suppress(OSError, EOFError):
            command.stream.sendall(b"stay\n")
        command.wait(2)
        command.close()


class Queue:
    def __init__(self, what: str, limit: float, progress: Progress, given_up: Callable[[], str | None]) -> None:
        self.what = what
        self._limit, self._progress, self._given_up = limit, progress, given_up
        self._began = time.monotonic()
        self._said: str | None = None

    @property
    def waited(self) -> float:
        return time.monotonic() - self._began

    def pause(self, reason: str, queued: bool = True, sleep: Callable[[float], object] = time.sleep) -> None:
        """Wait before the next look, or raise if the wait is over. A job that has its nodes is no longer `queued`."""
        if why := self._given_up():
            raise BedError(f"{self.what} was still waiting ({reason}), and {why}.")
        if queued and self.waited > self._limit:
            raise HeldError(
                f"{self.what} did not start within {self._limit:g} s: {reason}. Raise `queue_timeout`, or ask for less."
            )
        if reason != self._said and self.waited > _QUIET_START:
            self._progress.say(f"waiting: {self.what}: {reason}")
            self._said = reason
        self._progress.status(f"{self.what}: {reason}, {self.waited:.0f} s")
        sleep(min(0.1 + self.waited / 20, _LONGEST_PAUSE))
        interrupt.checkpoint()
