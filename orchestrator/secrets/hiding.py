"""Find and hide the secrets in a text, or in plain data. Names of users and hosts stay."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from orchestrator.secrets.literals import MIN_LENGTH, find_shaped, find_userinfo, spellings
from orchestrator.secrets.logins import find_logins
from orchestrator.secrets.named import find_named
from orchestrator.secrets.names import holds_secret, is_secret, is_value, looks_random
from orchestrator.secrets.text import HIDDEN, Span, Text, hide

_FLAG = re.compile(r"--?[A-Za-z][\w.-]*")
_YAML_LINE = re.compile(r"(?m)^([ \t]*([\w.-]+):[ \t]+)([^\s#&*|>\[{].*)$")
_ORDINARY = {"password", "postgres", "changeme", "anonymous", "localhost"}


def find_secrets(text: Text) -> Iterator[Span]:
    yield from (span for span in find_userinfo(text) if span.kind == "secret")
    yield from find_named(text)
    yield from find_logins(text)
    yield from find_shaped(text)


def scrub(text: str) -> str:
    """Return the text with every secret hidden that it shows to be one."""
    return hide(text, _spans(text))[0]


def _spans(text: str) -> tuple[Span, ...]:
    """Find a text's secrets. A large matrix repeats its short strings, so their answers are remembered."""
    return _spans_of_short(text) if len(text) < 2000 else tuple(find_secrets(Text(text)))


@lru_cache(maxsize=1 << 16)
def _spans_of_short(text: str) -> tuple[Span, ...]:
    return tuple(find_secrets(Text(text)))


def hide_data(value: Any, name: str = "", known: Sequence[str] = ()) -> Any:
    """Return a copy of plain data with its secrets hidden. It stands under `name`, and may hold the `known` values."""

    def hidden(key: str, leaf: Any) -> Any:
        if is_hidden_whole(key, leaf):
            return HIDDEN
        return scrub(hide_values(leaf, known)) if isinstance(leaf, str) else leaf

    return map_leaves(value, name, hidden)


def is_hidden_whole(name: str, leaf: Any) -> bool:
    """Return whether a plain value is a secret from end to end, by the name that it stands under."""
    if type(leaf) is int:  # Under `token`, a number is an id or a count.
        return is_secret(name) and "token" not in name.lower() and holds_secret(name, str(leaf))
    return isinstance(leaf, str) and holds_secret(name, leaf)


def map_leaves(value: Any, name: str, change: Callable[[str, Any], Any]) -> Any:
    """Return a copy of plain data in which `change` has had each plain value and the name that it stands under.

    That name is its key, the flag before it in an argv, or the `name` beside a `value`. A secret's name covers all
    that is nested under it.
    """
    if isinstance(value, Mapping):
        inherited = is_secret(name) and name
        return {
            key: map_leaves(item, inherited or str(value.get("name", key) if key == "value" else key), change)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        flags = [item if isinstance(item, str) and _FLAG.fullmatch(item) else "" for item in value]
        return [
            map_leaves(item, name if own else before or name, change)
            for item, own, before in zip(value, flags, ["", *flags], strict=False)
        ]
    return change(name, value)


def hide_env(env: Mapping[str, object]) -> dict[str, object]:
    """Return variables or flags with their secrets hidden."""
    return {name: hide_data(value, name) for name, value in env.items()}


def secrets_in(value: Any) -> set[str]:
    """Return the secrets that a text or plain data shows, so far as they can be searched for elsewhere."""
    found: set[str] = set()

    def note(name: str, leaf: Any) -> None:
        if whole := is_hidden_whole(name, leaf):
            found.add(str(leaf))
        if isinstance(leaf, str):
            found.update(_searchable(leaf))
            if whole and name.lower().endswith("authorization"):
                found.add(leaf.rpartition(" ")[2])

    map_leaves(value, "", note)
    return {one for one in found if len(one) >= MIN_LENGTH and is_value("", one)}


def _searchable(text: str) -> Iterator[str]:
    """Yield a text's secrets, except ordinary words, since to hide those everywhere would garble the logs."""
    for span in _spans(text):
        whole = text[span.start : span.end]
        password = whole.partition(":")[2]
        for value in (whole, password, unquote(password)):
            if looks_random(value) or (len(value) >= 8 and value.lower() not in _ORDINARY and not span.key.islower()):
                yield value


def all_spellings(values: Iterable[str]) -> list[str]:
    """Return the values that are long enough to search for, also URL-encoded and escaped, the longest first."""
    found = {spelling for value in values if len(value) >= MIN_LENGTH for spelling in spellings(value)}
    return sorted(found, key=lambda spelling: (-len(spelling), spelling))


def hide_values(text: str, values: Iterable[str]) -> str:
    for value in sorted(values, key=len, reverse=True):
        if len(value) >= MIN_LENGTH:
            text = text.replace(value, HIDDEN)
    return text


def hide_in_yaml(text: str) -> str:
    """Return a YAML file's text with its secrets hidden, also those whose values would pass for prose in a log."""
    return _YAML_LINE.sub(lambda line: line[1] + HIDDEN if holds_secret(line[2], line[3]) else line[0], scrub(text))


def hide_in_assignment(text: str) -> str:
    key, _, value = text.partition("=")
    return f"{key}={HIDDEN}" if holds_secret(key, value) else scrub(text)


def scrub_code(data: bytes, values: Iterable[str]) -> bytes:
    """Hide by value and shape only. To hide what follows a name like `api_key` would stop a patch from applying."""
    text = data.decode("latin-1")
    data = hide(text, find_shaped(Text(text)))[0].encode("latin-1")
    for value in values:
        data = data.replace(value.encode(errors="replace"), HIDDEN.encode())
    return data
