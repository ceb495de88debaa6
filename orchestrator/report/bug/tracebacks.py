"""A failure's errors, each whole, and free of the lines and prefixes that other processes and loggers put among it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from orchestrator.report import excerpts
from orchestrator.report.words import plain
from orchestrator.store.logs import server_logs, source_of
from orchestrator.verdict.logs import Log, diagnose
from orchestrator.verdict.logs.frames import native_frame, python_frame
from orchestrator.verdict.logs.lines import Line, parse

_REACH = 3000
_MESSAGE_LINES = 25
_AMONG_FRAMES = 50
_CONTEXT = 20
_LINE, _CONTEXT_LINE = 2000, 400
_TRACEBACK = "Traceback (most recent call last)"
_CHAINED = ("The above exception was the direct cause", "During handling of the above exception")
_ANSWERED = re.compile(r'"(?:GET|POST) /\S* HTTP/[\d.]+" 200\b|"GET /(?:health|metrics) ')
_OUR_FOLDER = re.compile(r"/[^\s\"'(]*/(?:overlays|envs)/[0-9a-f]{16}/(?:\S*?/site-packages/)?")


@dataclass(frozen=True)
class Error:
    file: str
    lines: tuple[int, ...]
    node: str
    """The name of the log's node, or the address of the one that Ray forwarded the lines from."""
    job: str
    """The name of its log, which with roles is a replica's or the router's."""
    rank: str
    summary: str
    text: str
    has_frames: bool
    warned: bool


def error_at(evidence: Path, where: str | None) -> Error | None:
    """Return the error that has a line at `FILE:LINE`."""
    if not (place := excerpts.place(where)):
        return None
    file, number = place
    start = max(1, number - _REACH)
    raw = excerpts.lines(evidence / file, start, number + _REACH, _LINE)
    lines = [parse(at, data.rstrip())[-1] for at, data in enumerate(raw, start)]
    if not (cause := next((line for line in lines if line.number == number), None)):
        return None
    block = next(block for block in _blocks(lines, cause) if block and block[-1].number >= number)
    texts = [plain(_OUR_FOLDER.sub("", line.text), _LINE) for line in block]
    # Each rank prints a native error, but a recursion repeats a frame.
    texts = [text for key, same in groupby(texts) for text in (same if key.startswith(" ") else [key])]
    forwarded = re.fullmatch(r"[\d.]+|.*:.*", cause.node)
    return Error(
        file=file,
        lines=tuple(line.number for line in block),
        node=cause.node if forwarded else file.split("/")[1],
        job=Path(file).stem,
        rank=cause.rank or block[0].rank,
        summary=_OUR_FOLDER.sub("", cause.text.strip()),
        text="\n".join(texts).strip("\n"),
        has_frames=any(_is_frame(line.text) for line in block),
        warned=cause.level in ("debug", "warning"),
    )


def _blocks(lines: list[Line], cause: Line) -> Iterator[list[Line]]:
    """Cut what the cause's writer logged into errors. Each is a chain of tracebacks, or a message and its stack."""
    block: list[Line] = []
    in_traceback = in_message = False
    room, last = 0, ""
    for line in lines:
        text, opens = line.text.strip(), _TRACEBACK in line.text
        own = (line.process, line.level) == (cause.process, cause.level) and not (_is_bare(cause) and line.time)
        follows = _goes_on_without_prefix(block, line)
        if not (own or follows or (opens and _is_bare(cause))):
            if not in_traceback and cause.process in ("", line.process):
                room = 0
            continue
        if block and own and not in_traceback and line.time != block[-1].time and not _is_bare(line):
            room = 0
        if opens:
            continues = (own or follows) and room > 0 and not in_traceback and (not in_message or last.endswith(":"))
        else:
            in_reach = bool(block) and line.number - block[-1].number < _AMONG_FRAMES
            continues = in_traceback or room > 0 or (in_reach and _is_frame(text))
        if not continues:
            yield block
            block, room, in_message = [], 0, False
            if not (opens or line is cause):
                continue
        block.append(line)
        last = text or last
        if opens or line is cause or text.startswith(_CHAINED):
            in_traceback, room = in_traceback or opens, _MESSAGE_LINES
        if not opens and text and not (line.text.startswith(" ") or _is_frame(text)):
            in_traceback, in_message, room = False, in_message or in_traceback, room - 1
    yield block


def _goes_on_without_prefix(block: list[Line], line: Line) -> bool:
    """Some loggers put their prefix on a record's first line alone. Torch's C++ stack has none either."""
    if not (block and _is_bare(line) and line.number == block[-1].number + 1):
        return False
    return len(block) == 1 or _is_bare(block[-1]) or line.text.startswith("Exception raised from")


def _is_bare(line: Line) -> bool:
    return not (line.process or line.level or line.time)


def _is_frame(text: str) -> bool:
    return bool(python_frame(text) or native_frame(text.strip()))


def other_errors(evidence: Path, cause: Error | None) -> list[Error]:
    """Return every node's errors that differ from the cause, and are not merely its consequences."""
    paths = server_logs(evidence)
    found = diagnose([Log(path, path.relative_to(evidence).as_posix(), source_of(path)) for path in paths])
    places = [(one["file"], one["line"]) for one in found.others]
    if not cause and found.file and found.line and not found.only_consequences:
        places.insert(0, (found.file, found.line))
    errors = [cause] if cause else []
    for file, line in places:
        is_shown = any(one.file == file and line in one.lines for one in errors)
        if not is_shown and (error := error_at(evidence, f"{file}:{line}")) and not error.warned:
            errors.append(error)
    return errors[bool(cause) :]


def log_near(evidence: Path, error: Error) -> str:
    """Return the lines that lead up to an error, and those after it if it has no stack to speak for it."""
    path, first = evidence / error.file, error.lines[0]
    before = _telling(excerpts.lines(path, max(1, first - _REACH), first - 1, _CONTEXT_LINE))
    after = [] if error.has_frames else _telling(excerpts.lines(path, first, first + _REACH, _CONTEXT_LINE))
    return "\n".join(before[-_CONTEXT:] + after[:_CONTEXT])


def log_end(path: Path) -> str:
    return "\n".join(_telling(excerpts.tail(path, _REACH))[-_CONTEXT:])


def _telling(lines: list[bytes]) -> list[str]:
    """Leave out the access log's lines for health checks and for requests that were accepted."""
    texts = (line.decode(errors="replace").rstrip().rpartition("\r")[2] for line in lines)
    return [plain(_OUR_FOLDER.sub("", text), _CONTEXT_LINE) for text in texts if text and not _ANSWERED.search(text)]
