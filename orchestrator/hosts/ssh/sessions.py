"""Find room for a session. sshd allows ten on a connection by default, so a busy host takes several connections."""

import threading
import time
from collections.abc import Callable
from typing import Generic, Protocol, Self, TypeVar

from orchestrator.errors import BedError
from orchestrator.hosts.ssh.config import Target

_PAUSE_S = 0.1


class Login(Protocol):
    """A connection that is made when first needed, and again when it is lost."""

    target: Target

    def another(self) -> Self: ...
    def connect(self) -> object: ...
    def is_live(self) -> bool: ...
    def close(self) -> None: ...


L = TypeVar("L", bound=Login)
S = TypeVar("S")


class Sessions(Generic[L]):
    """`patience` is how long to wait for a place before logging in again."""

    def __init__(self, first: L, patience: float) -> None:
        self._first, self._patience = first, patience
        self._further: list[L] = []
        self._newest = first
        self._served = True
        self._failure: tuple[float, BedError] | None = None
        self._lock = threading.Lock()

    def open(self, attempt: Callable[[L], S | None]) -> S:
        """`attempt` returns None if sshd refuses the session."""
        target = self._first.target
        began = grown = 0.0
        while True:
            further = self._further
            for login in (*(one for one in further if one.is_live()), self._first):
                if (session := attempt(login)) is not None:
                    self._served = True
                    return session
            began = began or time.monotonic()
            if time.monotonic() - began >= self._patience and self._grow(further):
                grown = time.monotonic()
                continue
            if time.monotonic() > max(began + self._patience, grown) + target.timeout:
                full = f"{target.alias}: sshd refuses another session"
                if self._failure:
                    raise BedError(
                        [f"{full}, and a further login failed. Raise its MaxSessions.", str(self._failure[1])]
                    )
                raise BedError(f"{full}, even on a new connection. Raise its MaxSessions.")
            time.sleep(_PAUSE_S)

    def _grow(self, tried: list[L]) -> bool:
        """Return whether there is a new connection to try. Logins go one at a time, which keeps under MaxStartups."""
        with self._lock:
            if self._further is not tried:
                return True
            if not self._served or (self._failure and time.monotonic() < self._failure[0]):
                return False
            login = self._newest = self._first.another()
            try:
                login.connect()
            except BedError as error:
                # Failed logins can lock an account, so those who wait for a place do not each try their own.
                self._failure = (time.monotonic() + 2 * (self._patience + login.target.timeout), error)
                return False
            live = [one for one in tried if one.is_live()]
            for lost in set(tried) - set(live):
                lost.close()
            self._served, self._failure = False, None
            self._further = [login, *live]
            return True

    def close(self) -> None:
        for login in {self._newest, *self._further, self._first}:
            login.close()
        self._served = True
