"""A file of prompts: `custom` or `sharegpt` as in `vllm bench serve`, a bundle's `recorded` requests, or a trace.

The file is streamed once to check it, and again when a bench takes entries from it.
"""

import functools
import hashlib
import io
import random
import stat
from array import array
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from orchestrator.errors import BedError
from orchestrator.spec import json_stream, trace
from orchestrator.text import NOT_UTF8, encoding_of

MAX_BYTES = 1 << 30

_LINES_REMEDY = 'Write one {"prompt": "..."} on each line'
_LIST_REMEDY = 'Write a list of {"conversations": [{"value": "..."}, {"value": "..."}]}'


class Entry(NamedTuple):
    prompt: str
    answer: str | None = None
    output_tokens: int | None = None
    at: float = 0.0
    """When a recording sent it."""
    arrival: trace.Arrival | None = None


@dataclass(frozen=True)
class Dataset:
    path: Path
    kind: str
    needs_lengths: bool
    digest: str
    size: int
    """The number of entries."""
    form: trace.TraceFormat | None = None

    def first(self, count: int) -> Sequence[Entry]:
        """Return at most `count` entries, in the file's order."""
        return _take(self, count, None)

    def shuffled(self, seed: int, count: int) -> Sequence[Entry]:
        """Return at most `count` entries, in the order in which upstream draws them."""
        return _take(self, count, seed)


@functools.lru_cache(maxsize=1)
def _take(dataset: Dataset, count: int, seed: int | None) -> tuple[Entry, ...]:
    """The last answer is kept, since repeats and neighbouring cells ask for the same entries."""
    order = array("L", range(dataset.size))
    if seed is not None:
        random.Random(seed).shuffle(order)
    try:
        with _open(dataset.path) as file:
            found = dict(
                _entries(dataset.path, file, dataset.kind, dataset.needs_lengths, dataset.form, set(order[:count]))
            )
            if _digest(file) == dataset.digest:
                return tuple(found[index] for index in order[:count])
    except OSError as error:
        raise BedError(f"{dataset.path}: can no longer be read: {error.strerror}. Restore it, and run again.") from None
    except ValueError:
        pass  # The file was valid when it was planned.
    raise BedError(f"{dataset.path}: has changed since the run was planned. Run again, and leave the file as it is.")


def read_dataset(path: Path, kind: str, needs_lengths: bool, form: trace.TraceFormat | None = None) -> Dataset:
    """Raises ValueError with the place in the file. No message quotes a prompt."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise ValueError(f"{path} is not a file. Name a file of prompts")
        if status.st_size > MAX_BYTES:
            raise ValueError(f"{path} has {status.st_size:,} bytes, over the limit of 1 GiB. Use a part of it")
        found = _check_once(path, kind, needs_lengths, form, (status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    except OSError as error:
        raise ValueError(f"{path} cannot be read: {error.strerror}. The path starts at the playbook's folder") from None
    except MemoryError:
        raise ValueError(f"{path} has an entry that does not fit in this machine's memory. Shorten it") from None
    if isinstance(found, str):
        raise ValueError(found)
    return found


@functools.lru_cache(maxsize=32)
def _check_once(
    path: Path, kind: str, needs_lengths: bool, form: trace.TraceFormat | None, _version: tuple[int, ...]
) -> Dataset | str:
    """Return the data set or its problem. Both are kept, since every cell of a matrix asks again."""
    with _open(path) as file:
        try:
            size = sum(1 for _ in _entries(path, file, kind, needs_lengths, form))
        except UnicodeError:
            return f"{path}:{_undecodable_line(file)}: {NOT_UTF8}"
        except ValueError as error:
            return str(error)
        if not size:
            wanted = "conversation of two turns or more" if kind == "sharegpt" else "request" if form else "prompt"
            return f"{path} holds no {wanted}. Add one"
        return Dataset(path.absolute(), kind, needs_lengths, _digest(file), size, form)


def _open(path: Path) -> "io.TextIOWrapper[io.BufferedReader]":
    raw = path.open("rb")
    return io.TextIOWrapper(raw, encoding_of(raw.peek(4)), newline="\n")


def _digest(file: "io.TextIOWrapper[io.BufferedReader]") -> str:
    file.buffer.seek(0)
    return hashlib.file_digest(file.buffer, "sha256").hexdigest()


def _undecodable_line(file: "io.TextIOWrapper[io.BufferedReader]") -> int:
    file.seek(0)
    file.reconfigure(errors="replace")
    line = 1
    while text := file.read(1 << 20):
        before, found, _ = text.partition("\ufffd")
        line += before.count("\n")
        if found:
            break
    return line


def _entries(
    path: Path,
    file: TextIO,
    kind: str,
    needs_lengths: bool,
    form: trace.TraceFormat | None,
    wanted: Container[int] | None = None,
) -> Iterator[tuple[int, Entry]]:
    """Yield the wanted entries, or all of them, each with its index."""
    try:
        if kind == "sharegpt":
            yield from (pair for pair in enumerate(_conversations(path, file)) if wanted is None or pair[0] in wanted)
            return
        for index, (number, line) in enumerate(json_stream.lines(file)):
            if wanted is None or index in wanted:
                item = json_stream.parse_line(number, line)
                if form:
                    yield index, _arrival(path, number, item, form)
                elif kind == "recorded":
                    yield index, _prompt(path, number, _recorded(item), needs_lengths)._replace(at=_moment(item))
                else:
                    yield index, _prompt(path, number, item, needs_lengths)
    except json_stream.JsonError as error:
        remedy = _LIST_REMEDY if kind == "sharegpt" else trace.REMEDY if form else _LINES_REMEDY
        raise ValueError(f"{path}:{error.line}: {error}. {remedy}") from None


def _prompt(path: Path, number: int, item: Any, needs_lengths: bool) -> Entry:
    if not (isinstance(item, dict) and isinstance(item.get("prompt"), str) and item["prompt"]):
        raise ValueError(f"{path}:{number}: there is no text under `prompt`. {_LINES_REMEDY}")
    if not needs_lengths:
        return Entry(item["prompt"])
    length = str(item.get("output_tokens")).removesuffix(".0")
    if not (length.isdecimal() and len(length) < 10 and int(length)):
        raise ValueError(
            f"{path}:{number}: `output_tokens` is not a whole number above 0. Give one, or set custom-output-len"
        )
    return Entry(item["prompt"], None, int(length))


def _arrival(path: Path, number: int, item: Any, form: trace.TraceFormat) -> Entry:
    try:
        return Entry("", arrival=trace.arrival(item, form))
    except ValueError as error:
        raise ValueError(f"{path}:{number}: {error}") from None


def _moment(request: dict[str, Any]) -> float:
    at = request.get("at")
    return float(at) if isinstance(at, int | float) and 0 <= at < 1e9 else 0.0


def _recorded(request: Any) -> dict[str, object] | None:
    try:
        body = request["body"]
        prompt = body["prompt"] if "prompt" in body else body["messages"][0]["content"]
        return {"prompt": prompt, "output_tokens": body["max_tokens"]}
    except (LookupError, TypeError):
        return None


def _conversations(path: Path, file: TextIO) -> Iterator[Entry]:
    for number, item in enumerate(json_stream.items(file), 1):
        turns = item.get("conversations", []) if isinstance(item, dict) else None
        if isinstance(turns, list) and len(turns) < 2:
            continue
        values = [turn.get("value") for turn in turns[:2] if isinstance(turn, dict)] if isinstance(turns, list) else []
        if len(values) < 2 or not all(isinstance(value, str) for value in values):
            raise ValueError(f"{path}: entry {number} has no text in its first two turns. {_LIST_REMEDY}")
        yield Entry(str(values[0]), values[1])
