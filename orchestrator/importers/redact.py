"""Keeps the source's secrets out of everything that is written."""

import re
from collections.abc import Iterable
from typing import Any

from orchestrator.importers.draft import Draft
from orchestrator.secrets import HIDDEN, TOKEN_SHAPES, hide_values, is_secret

_SHAPES = re.compile(
    rf"\b(?:{'|'.join(TOKEN_SHAPES)})"
    r"|(?<=://)[^\s/@]{1,300}(?=@)|(?<=Bearer )[^\s'\"]+"
)
_NAMED = re.compile(r"""(?<![\w-])([\w-]{1,80})(["']?(?:=|: ?| +)["']?)(?=([^\s"',&]{1,500}))""")
_STAND_IN = re.compile(r"\$\{?\w+\}?|<[\w -]+>|")


def keep_secret(draft: Draft, name: str, value: Any) -> None:
    """Name the variable under `secrets`, and remember its value so that it can be hidden wherever else it stands."""
    if name not in draft.secrets:
        draft.secrets.append(name)
    remember(draft, value)


def remember(draft: Draft, value: Any) -> None:
    values = value if isinstance(value, list) else [value]
    draft.secret_values |= {item for item in values if isinstance(item, str) and not _STAND_IN.fullmatch(item)}


def remember_secrets(draft: Draft, named: Iterable[tuple[str, Any]]) -> None:
    """Remember each value that stands under a secret's name."""
    for name, value in named:
        if is_secret_name(name):
            remember(draft, value)


def is_secret_name(name: str) -> bool:
    return is_secret(name) or bool(re.search(r"(?i:[_-](key(_id)?|pat)$|^authorization$)|^(?!VLLM_)\w+_PASS$", name))


def scrub(value: Any, known: set[str]) -> Any:
    """A copy of plain data with secrets hidden: by value, by name and by shape."""
    if isinstance(value, dict):
        return {
            scrub(key, known): HIDDEN if _holds_secret(key, item) else scrub(item, known) for key, item in value.items()
        }
    if isinstance(value, list):
        return [scrub(item, known) for item in value]
    if not isinstance(value, str):
        return value
    text = _SHAPES.sub(HIDDEN, hide_values(value, known))
    for found in reversed(list(_NAMED.finditer(text))):
        if (found[2].strip() or found[1].startswith("--")) and _holds_secret(found[1], found[3]):
            text = text[: found.end()] + HIDDEN + text[found.end(3) :]
    return text


def _holds_secret(name: str, value: Any) -> bool:
    return is_secret_name(name) and not isinstance(value, bool | dict) and not _STAND_IN.fullmatch(str(value))
