"""Read a YAML file as people save it, keeping each value's line and each scalar's spelling."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from orchestrator.errors import InputError
from orchestrator.spec.scalars import Plain
from orchestrator.spec.split_numbers import split_number
from orchestrator.text import decode

MAX_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_VALUES = 100_000
MAX_CHARACTERS = 8 << 20
MAX_KEYS = 1024

Key = tuple[str | int, ...]
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NULLS = ("", "~", "null", "Null", "NULL")
_TOO_DEEP = f"values nest deeper than the limit of {MAX_DEPTH}. Flatten them."


@dataclass(frozen=True)
class Document:
    """A file's data, in which every unquoted scalar is still `Plain` text."""

    path: Path
    text: str
    data: dict[str, Any] = field(default_factory=dict)
    lines: dict[Key, int] = field(default_factory=dict)
    duplicates: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What its readers have left out or changed."""

    def place(self, *key: str | int) -> str:
        """`file:line` of the key, or of its nearest parent that the file has."""
        if not self.text:  # It stands for an option of the command line.
            return str(self.path)
        key = _fold(key)
        while key and key not in self.lines:
            key = key[:-1]
        return f"{self.path}:{self.lines.get(key, 1)}"


def read_document(path: Path) -> Document:
    document = Document(path, _read_text(path))
    data = parse(document)
    if not isinstance(data, dict):
        found_instead = "is empty" if data is None else "is not a mapping"
        raise InputError(f"{path}:1: the file {found_instead}. Write `key: value` lines, starting with `version: 1`.")
    document.data.update(data)
    return document


def parse(document: Document) -> Any:
    """The data of the document's text, of whatever shape."""
    try:
        return _Builder(document).build()
    except yaml.MarkedYAMLError as error:
        raise InputError(_syntax_problem(document, error)) from None
    except yaml.reader.ReaderError:
        found = re.search(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ufffe\uffff]", document.text)
        line = document.text.count("\n", 0, found.start() if found else 0) + 1
        problem = "there is a control character here. Save the file as plain text."
        raise InputError(f"{document.path}:{line}: {problem}") from None


def read_value(text: str) -> Any:
    """A value from the command line, read as YAML if it is a list, a mapping in braces or quoted, else as it stands."""
    if text.startswith(("[", "{", '"', "'")):
        with suppress(yaml.YAMLError):
            return _Builder(Document(Path("the command line"), text)).build()
    return None if text in _NULLS[1:] else Plain(text)


def _fold(key: Key) -> Key:
    return tuple(part.replace("-", "_") if isinstance(part, str) else part for part in key)


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}. Check the path.") from None
    if len(raw) > MAX_BYTES:
        raise InputError(f"{path}: is larger than the limit of 1 MiB. Check that this is the file you meant.")
    text = re.sub(r"\r\n?", "\n", decode(raw, path)).removesuffix("\x1a")
    if fenced := re.fullmatch(r"(\s*)```\w* *(\n.*\n)```\s*", text, re.S):  # Copied from Markdown with its fence.
        text = fenced[1] + fenced[2]
    # Text copied from a web page has no-break spaces in its indentation and after its colons.
    return re.sub(r"(?m)^[ \xa0]+|(?<=[:,-])\xa0", lambda found: " " * len(found[0]), text)


def _syntax_problem(document: Document, error: yaml.MarkedYAMLError) -> str:
    mark = error.problem_mark or error.context_mark
    lines = document.text.split("\n")
    number = min(mark.line if mark else 0, len(lines) - 1)
    if "nesting depth" in str(error.problem):  # The parser looks ahead, and may meet its own limit before ours.
        return f"{document.path}:{number + 1}: {_TOO_DEEP}"
    if re.match(r" *\t", lines[number]):
        return f"{document.path}:{number + 1}: the line is indented with a tab. Indent with spaces."
    begun = error.context_mark
    context = f" ({error.context} from line {begun.line + 1})" if begun and begun.line != number else ""
    return (
        f"{document.path}:{number + 1}: not valid YAML: {error.problem}{context}. "
        "Check the indentation and brackets, and quote a value that holds `: ` or starts with a symbol."
    )


class _Builder:
    """Builds from parser events, so that limits apply before anything large or deep exists."""

    def __init__(self, document: Document) -> None:
        self.document = document
        self.events: Iterator[Any] = yaml.parse(document.text, Loader=_LOADER)
        self.anchors: dict[str, tuple[Any, int, int]] = {}
        self.values = 0
        self.characters = 0

    def build(self) -> Any:
        data = None
        for event in self.events:
            if isinstance(event, yaml.DocumentStartEvent):
                value = self._value(next(self.events), ())
                if data is not None and value is not None:
                    raise self._problem(event, "a second YAML document starts here. Keep one in each file.")
                data = value if data is None else data
        return data

    def _problem(self, event: Any, text: str) -> InputError:
        return InputError(f"{self.document.path}:{_line(event)}: {text}")

    def _value(self, event: Any, key: Key) -> Any:
        values_before, characters_before = self.values, self.characters
        self.values += 1
        self.characters += len(event.value) if isinstance(event, yaml.ScalarEvent) else 0
        depth = len(key)
        value: Any
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise self._problem(event, f"*{event.anchor} names no earlier &anchor. Quote it if it is text.")
            value, values, characters = self.anchors[event.anchor]
            self.values += values
            self.characters += characters
            depth += _depth(value)
        if depth > MAX_DEPTH:
            raise self._problem(event, _TOO_DEEP)
        if self.values > MAX_VALUES:
            raise self._problem(event, f"with aliases expanded, the file passes {MAX_VALUES:,} values. Shorten it.")
        if self.characters > MAX_CHARACTERS:
            raise self._problem(event, "with aliases expanded, the file passes 8 MiB of text. Shorten it.")
        if isinstance(event, yaml.AliasEvent):
            return value
        if isinstance(event, yaml.ScalarEvent):
            value = self._scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._sequence(key)
        else:
            value = self._mapping(key)
        if event.anchor:
            self.anchors[event.anchor] = (value, self.values - values_before, self.characters - characters_before)
        return value

    def _scalar(self, event: Any) -> str | None:
        if event.tag and not event.tag.endswith((":str", ":int", ":float", ":bool", ":null")):
            raise self._problem(event, f"the tag {event.tag} is not supported. Quote the value if it is text.")
        if event.style or (event.tag or "").endswith(":str"):
            return str(event.value)
        if event.value.startswith(("\u201c", "\u2018")):
            raise self._problem(event, f"{event.value} is in curly quotes, which YAML keeps. Use straight quotes.")
        text = event.value.replace("\xa0", " ").strip(" ")  # From a web page. Quotes keep a no-break space.
        return None if text in _NULLS else Plain(text)

    def _sequence(self, key: Key) -> list[Any]:
        items: list[Any] = []
        events: list[Any] = []
        while not isinstance(event := next(self.events), yaml.SequenceEndEvent):
            self.document.lines[_fold((*key, len(items)))] = _line(event)
            items.append(self._value(event, (*key, len(items))))
            events.append(event)
        self._check_commas(events, key)
        return items

    def _check_commas(self, events: list[Any], key: Key) -> None:
        groups: list[list[str]] = []
        first = None
        for before, event in zip([None, *events], events, strict=False):
            if _joined_by_comma(before, event):
                groups[-1].append(event.value)
                first = first or event
            else:
                groups.append([getattr(event, "value", "")])
        if first and (problem := split_number(groups, is_axis=len(key) == 2 and key[0] == "matrix")):
            raise self._problem(first, problem)

    def _mapping(self, key: Key) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        before = None
        while not isinstance(event := next(self.events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise self._problem(event, "a key must be a word. Quote a value that starts with `{{`.")
            name, line = str(event.value), _line(event)
            self.characters += len(name)
            if len(own) >= MAX_KEYS:
                raise self._problem(event, f"this mapping passes the limit of {MAX_KEYS:,} keys. Shorten it.")
            if name in own:
                first = self.document.lines[_fold((*key, name))]
                self.document.duplicates.append(
                    f"{self.document.path}:{line}: duplicate key `{name}`, first on line {first}. Keep one."
                )
            self.document.lines[_fold((*key, name))] = line
            earlier, before = before, next(self.events)
            value = self._value(before, (*key, name))
            if earlier and value is None and name.isdecimal() and _joined_by_comma(earlier, event):
                written = f"{earlier.value},{name}"
                raise self._problem(
                    event, f"YAML splits `{written}` at the comma. Remove the comma, or quote the value."
                )
            if name != "<<":
                own[name] = value
                continue
            for source in value if isinstance(value, list) else [value]:
                if not isinstance(source, dict):
                    raise self._problem(event, "`<<` merges mappings only. Point it at an anchored mapping.")
                merged = source | merged
        return merged | own


def _joined_by_comma(before: Any, event: Any) -> bool:
    """Tell whether two unquoted scalars have nothing but a comma between them."""
    if not all(isinstance(one, yaml.ScalarEvent) and not one.style for one in (before, event)):
        return False
    return (before.end_mark.line, before.end_mark.column + 1) == (event.start_mark.line, event.start_mark.column)


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _depth(value: Any) -> int:
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + max(map(_depth, children), default=-1)
