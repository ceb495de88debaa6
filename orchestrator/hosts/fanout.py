"""Do one thing on every host at once."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from orchestrator import interrupt
from orchestrator.errors import BedError, InputError, OrchestratorError

K = TypeVar("K")
V = TypeVar("V")
MAX_AT_ONCE = 64


@dataclass
class Results(Generic[K, V]):
    values: dict[K, V] = field(default_factory=dict)
    errors: dict[K, OrchestratorError] = field(default_factory=dict)

    @property
    def problems(self) -> list[str]:
        return list(dict.fromkeys(problem for error in self.errors.values() for problem in error.problems))

    def unwrap(self) -> dict[K, V]:
        """Every value, or one error that tells of every host that failed."""
        if not self.errors:
            return self.values
        kinds = {type(error) for error in self.errors.values()}
        if len(kinds) > 1:
            raise (InputError if InputError in kinds else BedError)(self.problems)
        first = next(iter(self.errors.values()))  # Its kind may take more than problems to make.
        OrchestratorError.__init__(first, self.problems)
        raise first


def fan_out(items: Iterable[K], work: Callable[[K], V]) -> Results[K, V]:
    """Every item's result or error, in order. One failure never skips the others.

    The work always runs in other threads, so Ctrl-C in this one cannot cut a request in half.
    """
    interrupt.checkpoint()
    items = list(items)
    outcomes: dict[K, tuple[V] | Exception] = {}
    slots = threading.Semaphore(MAX_AT_ONCE)

    def attempt(item: K) -> None:
        with slots:
            try:
                outcomes[item] = (work(item),)
            except Exception as error:
                outcomes[item] = error

    threads = [threading.Thread(target=attempt, args=(item,), daemon=True) for item in items]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    results: Results[K, V] = Results()
    for item in items:
        outcome = outcomes[item]
        if isinstance(outcome, tuple):
            results.values[item] = outcome[0]
        elif isinstance(outcome, OrchestratorError):
            results.errors[item] = outcome
        elif isinstance(outcome, OSError):
            results.errors[item] = BedError(f"{item}: {outcome}")
        else:
            raise outcome
    return results
