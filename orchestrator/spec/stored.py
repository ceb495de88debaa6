"""Check a run folder that may have been cut short, edited or sent by a stranger, before a command reads it."""

import json
import stat
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from orchestrator.errors import InputError, OrchestratorError
from orchestrator.spec import stored_shapes as shapes
from orchestrator.spec.model import brief
from orchestrator.spec.stored_gaps import gaps_in_attempt, gaps_in_row

MAX_BYTES = 128 << 20
FORMAT = 1
_MOST_LOST = 5

_Shapes = dict[str, type[shapes.Shape]]
_RESTORE = "Restore it from the original run, or run again."
_OF_A_RUN: _Shapes = {"summary.json": shapes.Summary, "lock.json": shapes.Lock}
_OF_AN_ATTEMPT: _Shapes = {
    "evidence.json": shapes.Evidence,
    "load.json": shapes.Load,
    "commands.json": shapes.Commands,
    "repro/case.json": shapes.Case,
}
# A node that is lost while these are copied leaves them cut, and the rest of the evidence still counts.
_FROM_NODES: _Shapes = {
    "bench.json": shapes.Bench,
    "checks.json": shapes.Checks,
    "nodes/*/capture.json": shapes.Shape,
    "nodes/*/environment.json": shapes.Shape,
    "nodes/*/stacks/index.json": shapes.Shape,
}


class _NotJson(InputError):
    pass


class NewerFormatError(InputError):
    """The file is whole, but a later release wrote it."""


def check_folder(folder: Path) -> list[str]:
    """Raises the problems of a run's or an attempt's JSON files. Returns warnings."""
    problems, warnings = [], []
    for path, shape, from_node in _documents(folder):
        try:
            _check(path, shape)
        except NewerFormatError:
            raise
        except InputError as error:
            if from_node and isinstance(error, _NotJson):
                warnings.append(f"{error} It is left out.")
            else:
                problems += [f"{error} {_RESTORE}"] if isinstance(error, _NotJson) else error.problems
    if problems:
        raise InputError(problems[:20])
    return warnings


def lost_evidence(folder: Path) -> list[str]:
    """Return warnings about the files that a checked run or attempt has lost."""
    if (summary := folder / "summary.json").is_file():
        rows = shapes.Summary.model_validate(json.loads(summary.read_bytes())).cells
        lost = [fact for row in rows for _, fact in gaps_in_row(folder, row)]
    elif (folder / "evidence.json").is_file():
        lost = list(gaps_in_attempt(folder))
    else:
        lost = [fact for attempt in sorted(folder.glob("cells/*/*/")) for fact in gaps_in_attempt(attempt)]
        lost = [f"{summary}: is missing", *lost] if (folder / "lock.json").is_file() else lost
    if len(lost) > _MOST_LOST:
        lost[_MOST_LOST:] = [f"{folder}: {len(lost) - _MOST_LOST} more files are missing or cut"]
    return [f"{fact}, so a cause may be missed. Copy the whole run folder." for fact in lost]


def check_lines(path: Path) -> None:
    """For a file with a JSON mapping on each line. It may be missing."""
    if not path.is_file():
        return
    with path.open("rb") as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_BYTES), b""), 1):
            with suppress(ValueError, RecursionError):
                if isinstance(json.loads(line), dict):
                    continue
            raise InputError(f"{path}:{number}: is cut short, over 128 MiB or not a JSON mapping. {_RESTORE}")


@contextmanager
def blaming(folders: Sequence[Path]) -> Iterator[None]:
    """For code that only reads stored runs. The shapes leave the details open, and an edit to one surfaces here."""
    try:
        yield
    except FileNotFoundError as error:
        if any(Path(error.filename or "").is_relative_to(folder) for folder in folders):
            raise InputError(f"{error.filename}: is missing. {_RESTORE}") from None
        raise
    except (OrchestratorError, OSError, MemoryError):
        raise
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        fact = f"{type(error).__name__}: {brief(error)}, at {Path(frame.filename).name}:{frame.lineno}"
        raise InputError(
            f"{' or '.join(map(str, folders))}: a file in it is not as orchestrator writes it ({fact}). "
            f"{_RESTORE} If nothing was edited or cut, this is a bug in orchestrator."
        ) from None


def _documents(folder: Path) -> Iterator[tuple[Path, type[shapes.Shape], bool]]:
    yield from ((folder / name, shape, False) for name, shape in _OF_A_RUN.items())
    for attempt in (folder, *sorted(folder.glob("cells/*/*/"))):
        yield from ((attempt / name, shape, False) for name, shape in _OF_AN_ATTEMPT.items())
        yield from ((path, shape, True) for name, shape in _FROM_NODES.items() for path in attempt.glob(name))


def _check(path: Path, shape: type[shapes.Shape]) -> None:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise InputError(f"{path}: is not a file. {_RESTORE}")
        if status.st_size > MAX_BYTES:
            raise InputError(f"{path}: has {status.st_size:,} bytes, over the limit of 128 MiB. {_RESTORE}")
        data = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}. Check its permissions.") from None
    except json.JSONDecodeError as error:
        raise _NotJson(f"{path}:{error.lineno}: is cut short or is not JSON.") from None
    except (ValueError, RecursionError):
        raise _NotJson(f"{path}: is not JSON text, or nests too deeply.") from None
    if isinstance(data, dict) and data.get("format", FORMAT) != FORMAT:
        raise NewerFormatError(
            f"{path}: has format {brief(data['format'])}, and this release reads {FORMAT}. Upgrade orchestrator."
        )
    try:
        shape.model_validate(data)
    except ValidationError as error:
        raise InputError(f"{path}: {_fact(error.errors()[0])}. {_RESTORE}") from None


def _fact(detail: Any) -> str:
    key = brief(".".join(map(str, detail["loc"])))
    where = f"`{key}`" if key else "the document"
    if detail["type"] == "missing":
        return f"{where} is missing"
    if detail["type"] == "string_pattern_mismatch":
        return f"{where} is a path that leads elsewhere: `{brief(detail['input'])}`"
    if detail["type"] in ("model_type", "dict_type"):
        return f"{where} should be a mapping"
    return f"{where} {detail['msg'].removeprefix('Input ')}"
