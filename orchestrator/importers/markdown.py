"""A pasted page, as its code and its prose."""

import html
import re
from collections.abc import Iterator
from dataclasses import dataclass

_FENCE = re.compile(r"[ \t]*(?:[-*] +|[0-9]+\. +)?(?:`{3,}|~{3,})([^`]*)")
_TYPOGRAPHY = str.maketrans("\u201c\u201d\u2018\u2019\xa0\u2009\u202f\u3000", "\"\"''    ", "\u200b\ufeff")


@dataclass(frozen=True)
class Block:
    text: str
    fenced: bool


def blocks(text: str) -> Iterator[Block]:
    lines: list[str] = []
    fenced = False
    for line in _as_typed(text).split("\n"):
        fence = _FENCE.fullmatch(line)
        closes = fenced and line.rstrip().endswith("```")
        if not fence and not closes:
            lines.append(line)
            continue
        yield Block("\n".join(lines if fence else [*lines, line.rstrip().rstrip("`")]) + "\n", fenced)
        # A command may start on the fence's own line, where the language belongs.
        lines, fenced = [fence[1]] if fence and not fenced and " " in fence[1].strip() else [], not fenced
    yield Block("\n".join(lines) + "\n", fenced)


def _as_typed(text: str) -> str:
    """Undo what browsers, mail programs and word processors do to a command."""
    text = re.sub(r"&(quot|amp|lt|gt|nbsp|#39|#x27);", lambda found: html.unescape(found[0]), text)
    text = re.sub(r"(?<!\S)[\u2013\u2014]-?(?=[a-z]{2})", "--", text.translate(_TYPOGRAPHY))
    text = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", re.sub(r"</?pre>(</?code>)?|</code></pre>", "\n```\n", text))
    return re.sub(r"(?m)^ {0,3}(> ?)+", "", re.sub(r"</?code>", "`", text))
