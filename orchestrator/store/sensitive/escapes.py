"""Undo the escapes that a program puts into a text when it quotes it: Python's, JSON's, a URL's and HTML's."""

import html
import re
from collections.abc import Sequence

_ESCAPE = re.compile(
    r"\\(?<!\\\\)\\*+(?:[nrtbf]|u[dD][89abAB]\w\w\\+u[dD][c-fC-F]\w\w|u[0-9a-fA-F]{4}|U000[0-9a-fA-F]{5}"
    r"|x[0-9a-fA-F]{2}(?:\\+x[89abAB][0-9a-fA-F]){0,3})"
    r"|%[0-9A-F]{2}(?:%[89AB][0-9A-F]){0,3}|&#?\w{2,8};",
    re.A,
)


def unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda found: _meaning(found[0]), text)


def raw_offsets(text: str) -> Sequence[int]:
    """Return where each character of `unescaped(text)` starts in `text`, and last the length of `text`."""
    offsets: list[int] = []
    at = 0
    for found in _ESCAPE.finditer(text):
        offsets += range(at, found.start())
        offsets += [found.start()] * len(_meaning(found[0]))
        at = found.end()
    return [*offsets, *range(at, len(text) + 1)]


def _meaning(escape: str) -> str:
    if escape[0] == "&":
        return html.unescape(escape)
    bare = escape.replace("\\", "")
    if len(bare) == 1:
        return "\n"
    try:
        data = bytes.fromhex(bare.replace(bare[0], ""))
        return data.decode({"u": "utf-16-be", "U": "utf-32-be"}.get(bare[0], "utf-8"))
    except UnicodeDecodeError:
        return data.decode("latin-1") if bare[0] in "x%" else " "
    except ValueError:
        return escape
