"""A file of prompts: `custom` or `sharegpt` as in `vllm bench serve`, or the `recorded` requests of a bundle."""

import functools
import hashlib
import json
import random
import stat
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

MAX_BYTES = 1 << 30


class Entry(NamedTuple):
    prompt: str
    answer: str | None = None
    output_tokens: int | None = None


@dataclass(frozen=True)
class Dataset:
    path: Path
    digest: str
    entries: tuple[Entry, ...] = field(repr=False, compare=False)

    def shuffled(self, seed: int) -> list[Entry]:
        """In the order that upstream draws them."""
        entries = list(self.entries)
        random.Random(seed).shuffle(entries)
        return entries


def read_dataset(path: Path, kind: str, needs_lengths: bool) -> Dataset:
    """Raises ValueError with the place in the file. No message quotes a prompt."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise ValueError(f"{path} is not a file. Name a file of prompts")
        if status.st_size > MAX_BYTES:
            raise ValueError(f"{path} has {status.st_size:,} bytes, over the limit of 1 GiB. Use a part of it")
        found = _read_once(path, kind, needs_lengths, (status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    except OSError as error:
        raise ValueError(f"{path} cannot be read: {error.strerror}. The path starts at the playbook's folder") from None
    except MemoryError:
        raise ValueError(f"{path} does not fit in this machine's memory. Use a part of it") from None
    if isinstance(found, str):
        raise ValueError(found)
    return found


@functools.lru_cache(maxsize=32)
def _read_once(path: Path, kind: str, needs_lengths: bool, _version: tuple[int, ...]) -> Dataset | str:
    """The data set or its problem, since every cell of a matrix asks again."""
    data = path.read_bytes()
    try:
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
        entries = _conversations(path, text) if kind == "sharegpt" else _lines(path, text, kind, needs_lengths)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        return f"{path}:{line}: this is not UTF-8. Save the file as UTF-8"
    except ValueError as error:
        return str(error)
    if not entries:
        wanted = "conversation of two turns or more" if kind == "sharegpt" else "prompt"
        return f"{path} holds no {wanted}. Add one"
    return Dataset(path.absolute(), hashlib.sha256(data).hexdigest(), tuple(entries))


def _parse(path: Path, text: str, first_line: int, remedy: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"{path}:{first_line + error.lineno - 1}: this is not JSON ({error.msg}). {remedy}") from None
    except ValueError:
        raise ValueError(f"{path}:{first_line}: a number here has too many digits. {remedy}") from None
    except RecursionError:
        raise ValueError(f"{path}:{first_line}: this nests too deeply. {remedy}") from None


def _lines(path: Path, text: str, kind: str, needs_lengths: bool) -> list[Entry]:
    remedy, entries = 'Write one {"prompt": "..."} on each line', []
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        item = _parse(path, line, number, remedy)
        if kind == "recorded":
            item = _recorded(item)
        if not (isinstance(item, dict) and isinstance(item.get("prompt"), str) and item["prompt"]):
            raise ValueError(f"{path}:{number}: there is no text under `prompt`. {remedy}")
        length = str(item.get("output_tokens")).removesuffix(".0")
        if needs_lengths and not (length.isdecimal() and len(length) < 10 and int(length)):
            raise ValueError(
                f"{path}:{number}: `output_tokens` is not a whole number above 0. Give one, or set custom-output-len"
            )
        entries.append(Entry(item["prompt"], None, int(length) if needs_lengths else None))
    return entries


def _recorded(request: Any) -> dict[str, Any] | None:
    try:
        body = request["body"]
        prompt = body["prompt"] if "prompt" in body else body["messages"][0]["content"]
        return {"prompt": prompt, "output_tokens": body["max_tokens"]}
    except (LookupError, TypeError):
        return None


def _conversations(path: Path, text: str) -> list[Entry]:
    remedy = 'Write a list of {"conversations": [{"value": "..."}, {"value": "..."}]}'
    items, entries = _parse(path, text, 1, remedy), []
    if not isinstance(items, list):
        raise ValueError(f"{path}:1: this is not a list. {remedy}")
    for number, item in enumerate(items, 1):
        turns = item.get("conversations", []) if isinstance(item, dict) else None
        if isinstance(turns, list) and len(turns) < 2:
            continue
        values = [turn.get("value") for turn in turns[:2] if isinstance(turn, dict)] if isinstance(turns, list) else []
        if len(values) < 2 or not all(isinstance(value, str) for value in values):
            raise ValueError(f"{path}: entry {number} has no text in its first two turns. {remedy}")
        entries.append(Entry(str(values[0]), values[1]))
    return entries
