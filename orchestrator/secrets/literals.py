"""Secrets that are told by themselves: known values, token shapes, URL logins, webhooks and key blocks."""

import base64
import json
import re
import shlex
from collections.abc import Iterator
from urllib.parse import quote, quote_plus

from orchestrator.secrets.names import is_value, looks_random
from orchestrator.secrets.text import Span, Text, occurrences

MIN_LENGTH = 6
"""Shorter values are not searched for in text, since that would garble it."""

# One pattern each, starting with a literal: searched one by one, they are many times faster than their union.
_TOKEN_SHAPES = (
    r"hf_[A-Za-z0-9]{16,}",
    r"sk-[\w-]{16,}",
    r"sk_(?:live|test)_\w{16,}",
    r"nvapi-[\w-]{16,}",
    r"glpat-[\w-]{16,}",
    r"gh[pousr]_\w{16,}",
    r"github_pat_\w{16,}",
    r"A[KS]IA[A-Z0-9]{16}",
    r"AIza[\w-]{30,}",
    r"xox[a-z]-[\w-]{10,}",
    r"ya29\.[\w-]{20,}",
    r"pypi-AgE[\w-]{20,}",
    r"dckr_pat_[\w-]{16,}",
    r"eyJ[\w-]{8,2000}+\.[\w-]{8,}+\.[\w-]*",
)
_SHAPES = [re.compile(shape, re.A) for shape in _TOKEN_SHAPES]
# Whoever has a webhook's path can post to it.
_WEBHOOKS = [
    re.compile(rf"{start}(?P<path>[\w/@:=+~%.-]{{8,500}}(?<![.:]))", re.A)
    for start in (
        r"://hooks?\.[\w.-]{1,100}/(?:(?:services|workflows|triggers|hooks/catch)/)?",
        r"/(?:webhook(?:s|b2)?|hooks?)/(?:(?:v\d|incoming)/)?",
        r"api\.telegram\.org/bot",
        r"://hc-ping\.com/",
    )
]
_IN_URL = re.compile(r"""https?://[^\s"'<>]*\Z""")
_BEARER = re.compile(r"bearer +([\w.~+/=-]*[\w=])")
_USERINFO = re.compile(r"""://([^\s/"'\\<>?#:]{0,300}(?::[^\s/"\\<>]{0,2000})?)@(?=[\w\[$<{])""")
_KEY_BEGINS = re.compile(r"-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----")
_KEY_ENDS = re.compile(r"-----END [A-Z0-9 ]{0,40}-----")
_KEY_CUT_SHORT = re.compile(r"(?>(?:\s++[A-Za-z0-9+/=]{16,}+)*)")
_KEY_LINE = re.compile(r"(?<![\w+/=])(?:[A-Za-z0-9+/=]{16,}|[A-Za-z0-9+/=]++(?=\s*+$|\r?\n))")
_KEY_LENGTH = 16384
_BASE64 = re.compile(r"[A-Za-z0-9+/]{0,100}={0,2}")


class Values:
    """The secrets whose values are known."""

    def __init__(self) -> None:
        self._plain: dict[str, bool] = {}
        self._encoded: set[str] = set()

    def __contains__(self, value: str) -> bool:
        return value in self._plain

    def add(self, value: str, whole_word: bool = False) -> None:
        value = value.strip()
        if len(value) < MIN_LENGTH or (value in self._plain and self._plain[value] <= whole_word):
            return
        for spelling in spellings(value):
            self._plain[spelling] = whole_word or value.isdigit()
        self._encoded.update(_in_base64(value))
        for line in value.splitlines():
            if line != value and looks_random(line.strip()):
                self.add(line)

    def find(self, text: Text) -> Iterator[Span]:
        for value, whole_word in self._plain.items():
            for start in occurrences(text.raw, value):
                end = start + len(value)
                if not whole_word or (text.starts_word(start) and text.ends_word(end)):
                    yield Span(start - text.inside_escape(start), end, "secret")
        for value in self._encoded:
            for start in occurrences(text.raw, value):
                # The characters on either side hold some of the value's bits.
                left = _BASE64.match(text.before(start, 100)[::-1])
                right = _BASE64.match(text.view, start + len(value))
                if left and right:
                    yield Span(start - len(left[0].rstrip("=")), right.end(), "secret")


def find_shaped(text: Text) -> Iterator[Span]:
    for shape in _SHAPES:
        for found in shape.finditer(text.view):
            # `task-...` holds no token, but a long random one is a token even if it is glued to a word.
            glued = len(found[0]) >= 32 and not found[0].islower() and not found[0].startswith("sk-")
            if text.starts_word(found.start()) or glued:
                yield Span(*found.span(), "secret")
    for found in _BEARER.finditer(text.lower):
        if looks_random(found[1]):
            yield Span(*found.span(1), "secret")
    yield from _webhooks(text)
    yield from _key_blocks(text.view)


def _webhooks(text: Text) -> Iterator[Span]:
    for pattern in _WEBHOOKS:
        for found in pattern.finditer(text.view):
            parts = found["path"].split("/")
            coded = any(len(part) >= 8 and "." not in part and not re.fullmatch(r"[a-z_-]+", part) for part in parts)
            if (coded or found[0].startswith(":")) and _IN_URL.search(text.before(found.start("path"), 300)):
                yield Span(*found.span("path"), "secret")


def find_userinfo(text: Text) -> Iterator[Span]:
    """Find the logins in URLs. A name by itself is a user's, unless the URL is one that takes a token there."""
    for found in _USERINFO.finditer(text.view):
        name, colon, password = text.raw[found.start(1) : found.end(1)].partition(":")
        if not colon and text.before(found.start(), 4).endswith(("ssh", "sftp", "scp", "sync")):
            if is_value("", name):
                yield Span(*found.span(1), "user", name)
        elif is_value("password", password or name) or (looks_random(name) and is_value("", name)):
            yield Span(*found.span(1), "secret")


def _key_blocks(view: str) -> Iterator[Span]:
    """Find private keys line by line, so that indents, log prefixes and line numbers stay."""
    at = 0
    while begins := _KEY_BEGINS.search(view, at):
        yield Span(*begins.span(), "secret")
        following = _KEY_BEGINS.search(view, begins.end(), begins.end() + _KEY_LENGTH)
        ends = _KEY_ENDS.search(view, begins.end(), following.start() if following else begins.end() + _KEY_LENGTH)
        if ends:
            yield Span(*ends.span(), "secret")
            at = ends.start()
        else:
            body = _KEY_CUT_SHORT.match(view, begins.end())
            at = body.end() if body else begins.end()
        for line in _KEY_LINE.finditer(view, begins.end(), at):
            yield Span(*line.span(), "secret")


def spellings(value: str) -> set[str]:
    data = value.encode(errors="replace")
    in_url = {quote(data), quote(data, safe=""), quote_plus(data)}
    in_url |= {re.sub("%..", lambda found: found[0].lower(), spelling) for spelling in in_url}
    in_json = json.dumps(value)[1:-1]
    escaped = {in_json, in_json.replace("/", "\\/"), json.dumps(in_json)[1:-1], repr(value)[1:-1]}
    quoted = {shlex.quote(value)[1:-1], value.replace("'", "''")} if "'" in value else set()
    return {value, json.dumps(value, ensure_ascii=False)[1:-1], *in_url, *escaped, *quoted}


def _in_base64(value: str) -> Iterator[str]:
    """Return the base64 that the value alone decides, at each of the three offsets it can have in a longer string."""
    data = value.encode(errors="replace")
    for offset in range(3):
        for encode in (base64.b64encode, base64.urlsafe_b64encode):
            yield encode(bytes(offset) + data).decode()[(0, 2, 3)[offset] : (offset + len(data)) * 4 // 3]
