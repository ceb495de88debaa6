"""A text as the finders see it, and the spans that they report."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

HIDDEN = "<secret>"

_ESCAPE = re.compile(r"\\(?<!\\\\)\\*+(?:[nrt]|(?:u001[bB]|x1[bB]|033)\[[0-9;]{0,20}m|u[0-9a-fA-F]{4})")
_COLOUR = re.compile(r"\[(?<=[\x1b\ufffd]\[)[0-9;]{0,20}m")
_PERCENT = re.compile(r"%(?:2[0-9A-Fa-f]|3[A-Fa-f]|40|5[B-Db-d]|0[Aa])")
_LINE = re.compile(r"\S[^\r\n]*")
_JSON_KEY = re.compile(r'(\\*"): ?\Z')


class Span(NamedTuple):
    start: int
    end: int
    kind: str
    key: str = ""
    """Spans of one kind and key get one placeholder."""


class Text:
    """`view` is `raw` with escapes masked, so that a word after `\\n`, `%2F` or a colour code starts a word.

    `lower` is the view in lower case. All three have the same offsets.
    """

    def __init__(self, raw: str) -> None:
        self.raw = raw
        view = _COLOUR.sub(_mask, _ESCAPE.sub(_mask, raw))
        self.view = _PERCENT.sub("\1\1\1", view)
        self.lower = lowered(self.view)

    def before(self, index: int, length: int) -> str:
        return self.lower[max(0, index - length) : index]

    def starts_word(self, index: int) -> bool:
        return not is_wordy(self.before(index, 1))

    def ends_word(self, index: int) -> bool:
        return not is_wordy(self.view[index : index + 1])

    def inside_escape(self, index: int) -> bool:
        """Return whether the character is the letter of an escape such as `\\n`, which JSON cannot lose."""
        before = self.raw[max(0, index - 15) : index]
        return (len(before) - len(before.rstrip("\\"))) % 2 == 1 and self.raw[index] in "bfnrtu"


def in_order(spans: Iterable[Span]) -> list[Span]:
    """Sort spans by their start, and those that start together longest first."""
    return sorted(spans, key=lambda span: (span.start, -span.end))


def hide(raw: str, secrets: Iterable[Span]) -> tuple[str, int]:
    """Return the text with the spans hidden, and how many there were. Those that overlap count as one."""
    pieces, at, count = [], 0, 0
    for span in in_order(secrets):
        if span.start >= at:
            pieces += [raw[at : span.start], _hidden(raw, span)]
            count += 1
        else:
            pieces.append("\n" * raw.count("\n", at, span.end))
        at = max(at, span.end)
    return "".join(pieces) + raw[at:], count


def _hidden(raw: str, span: Span) -> str:
    """Return what stands for a secret: as many lines as it had, and a string where JSON had a number."""
    value = raw[span.start : span.end]
    key = value.isdigit() and _JSON_KEY.search(raw, max(0, span.start - 10), span.start)
    return f"{key[1]}{HIDDEN}{key[1]}" if key else _LINE.sub(HIDDEN, value)


def is_wordy(character: str) -> bool:
    return character.isascii() and character.isalnum()


def lowered(text: str) -> str:
    """Return the text in lower-case ASCII, with `?` for the rest: Unicode's is slow, and can change the length."""
    return text.encode("ascii", "replace").lower().decode()


def occurrences(text: str, word: str) -> Iterator[int]:
    index = text.find(word)
    while index >= 0:
        yield index
        index = text.find(word, index + len(word))


def _mask(found: re.Match[str]) -> str:
    """Mask an escape. Line ends and blanks end a value, whereas an escaped character may be part of one."""
    escape = found[0]
    return {"n": "\n", "r": "\n", "t": " ", "m": " "}.get(escape[-1], "\1") * len(escape)
