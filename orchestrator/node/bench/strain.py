"""Whether the client, and not the server, set the pace."""

from __future__ import annotations

_BUSY = 0.9
_SHORTEST_SPAN = 0.2
_LEAST_SECONDS = 1.0
_LEAST_SHARE = 0.25


class Strain:
    """Adds up the spans in which a thread had no time to spare. A brief one, as when all requests go out, is normal."""

    def __init__(self) -> None:
        self._start: tuple[float, float] | None = None
        self._strained = self._total = 0.0

    def sample(self, now: float, busy: float | None) -> None:
        """Take a sample. `busy` is the thread's running total of busy seconds, or None while nothing is measured."""
        if busy is None:
            self._start = None
        elif self._start is None:
            self._start = now, busy
        elif (span := now - self._start[0]) >= _SHORTEST_SPAN:
            self._total += span
            self._strained += span * (busy - self._start[1] >= _BUSY * span)
            self._start = now, busy

    @property
    def saturated(self) -> bool:
        return self._strained >= max(_LEAST_SECONDS, _LEAST_SHARE * self._total)


def busy_seconds(pid: int) -> float | None:
    """Return for how long a process's main thread has run or waited for a core, where the kernel tells."""
    try:
        with open(f"/proc/{pid}/schedstat") as file:
            running, waiting = file.read().split()[:2]
        return (int(running) + int(waiting)) / 1e9
    except (OSError, ValueError):
        return None
