"""Secrets alone, for text that stays with its user and keeps its hosts' names, and for code."""

from collections.abc import Iterable, Iterator

from orchestrator.secrets import HIDDEN, MIN_LENGTH
from orchestrator.store.sensitive.credentials import find_named, looks_random
from orchestrator.store.sensitive.literals import find_shaped, find_userinfo
from orchestrator.store.sensitive.text import Span, Text, hide


def secrets_in(text: str) -> set[str]:
    """The values that the text itself shows to be secrets, such as a URL's password, if they can be searched for."""
    found = {text[span.start : span.end] for span in _spans(Text(text))}
    found |= {value.partition(":")[2] for value in found}
    return {value for value in found if len(value) >= MIN_LENGTH and looks_random(value)}


def scrub(text: str) -> str:
    return hide(text, _spans(Text(text)))[0]


def scrub_code(data: bytes, values: Iterable[str]) -> bytes:
    """By value and shape only. To hide what follows a name like `api_key` would stop a patch from applying."""
    text = data.decode("latin-1")
    data = hide(text, find_shaped(Text(text)))[0].encode("latin-1")
    for value in values:
        data = data.replace(value.encode(errors="replace"), HIDDEN.encode())
    return data


def _spans(text: Text) -> Iterator[Span]:
    yield from (span for span in find_userinfo(text) if span.kind == "secret")
    yield from find_named(text)
    yield from find_shaped(text)
