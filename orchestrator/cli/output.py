"""What goes to the terminal. Progress goes to stderr, results to stdout, and log text stays text."""

import json
import re
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from orchestrator.cli.streams import OutputClosedError
from orchestrator.errors import OrchestratorError
from orchestrator.progress import Progress

_CONTROL = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_PLAIN_STATUS_INTERVAL = 20.0


def printable(text: str) -> str:
    return _CONTROL.sub("", text)


def tell(text: str) -> None:
    with suppress(OSError):  # A closed terminal must not stop clean-up.
        print(printable(text), file=sys.stderr, flush=True)


def show(text: str) -> None:
    _print(printable(text))


def show_json(document: Any) -> None:
    _print(json.dumps(document, indent=1 if sys.stdout.isatty() else None))


def _print(text: str) -> None:
    with suppress(OutputClosedError):  # The command goes on, and ends with its own status.
        print(text)


def report_error(error: OrchestratorError) -> None:
    tell(str(error))
    if "--json" in sys.argv[: sys.argv.index("--") if "--" in sys.argv else None]:
        show_json({"exit_status": error.exit_status, "problems": error.problems})


def show_table(header: Sequence[str], rows: Sequence[Sequence[str]], numbers_from: int | None = None) -> None:
    """Plain columns that are never wrapped or cut, so that a CI log holds every value."""
    widths = [max(len(row[n]) for row in (header, *rows)) for n in range(len(header))]
    first_number = len(header) if numbers_from is None else numbers_from
    for row in (header, *rows):
        padded = (text.ljust(widths[n]) if n < first_number else text.rjust(widths[n]) for n, text in enumerate(row))
        show("  ".join(padded).rstrip())


class _Plain(Progress):
    def __init__(self) -> None:
        self._last = time.monotonic()

    def say(self, text: str) -> None:
        self._last = time.monotonic()
        tell(text)

    def status(self, text: str) -> None:
        if time.monotonic() - self._last > _PLAIN_STATUS_INTERVAL:
            self.say(text[:200])


@contextmanager
def progress() -> Iterator[Progress]:
    """A live line in a terminal, and plain lines elsewhere."""
    if not sys.stderr.isatty():
        yield _Plain()
        return
    from rich.console import Console
    from rich.text import Text

    console = Console(stderr=True)
    with console.status("") as line:

        class Live(Progress):
            def say(self, text: str) -> None:
                with suppress(OSError):
                    console.print(Text(printable(text)), soft_wrap=True)

            def status(self, text: str) -> None:
                with suppress(OSError):
                    line.update(Text(printable(text)[: console.width - 3], no_wrap=True))

        yield Live()
