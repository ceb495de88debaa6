"""Bounded parts of an attempt's logs and stacks."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from orchestrator.report.words import plain
from orchestrator.secrets import scrub

_LINE = 400
_TAIL_BYTES = 32_000
_STACK_BYTES = 16_000
_MOST_NODES = 16
_BEFORE, _AFTER = 25, 15


def stacks(folder: Path) -> str:
    try:
        with (folder / "stacks.txt").open("rb") as file:
            return plain(file.read(_STACK_BYTES + 1).decode(errors="replace"), _STACK_BYTES)
    except OSError:
        return ""


def logs(folder: Path, where: str | None, failed: bool) -> list[dict[str, Any]]:
    """The lines around the cause, then the last lines of each other node. Nodes past the first few get a link only."""
    match = re.fullmatch(r"(nodes(?:/[^/.][^/]*)+):(\d+)", where or "")
    names = [str(path.relative_to(folder)) for path in sorted(folder.glob("nodes/*/serve.log"))]
    found = []
    for number, name in enumerate(dict.fromkeys([match[1], *names] if match else names)):
        entry: dict[str, Any] = {"file": name, "lines": []}
        try:
            with (folder / name).open("rb") as file:
                if match and name == match[1]:
                    cause = int(match[2])
                    first = max(1, cause - _BEFORE)
                    lines = list(itertools.islice(_lines(file), first - 1, cause + _AFTER))
                    entry |= {"first": first, "cause": cause}
                else:
                    lines = _tail(file, 30 if failed else 8) if number < _MOST_NODES else []
        except OSError:
            continue
        text = scrub("".join(line.decode(errors="replace").rstrip() + "\n" for line in lines))
        found.append(entry | {"lines": [plain(line, _LINE) for line in text.split("\n")[:-1]]})
    return found


def _lines(file: BinaryIO) -> Iterator[bytes]:
    """The start of each line, however long it is."""
    while start := file.readline(4 * _LINE):
        rest = start
        while rest and not rest.endswith(b"\n"):
            rest = file.readline(1 << 20)
        yield start


def _tail(file: BinaryIO, count: int) -> list[bytes]:
    file.seek(max(0, file.seek(0, 2) - _TAIL_BYTES))
    return file.read(_TAIL_BYTES).splitlines()[-count:]
