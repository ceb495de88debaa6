"""Takes secrets and identities out of text that is meant to be shared, so that it still parses and still reads."""

import json
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate
from typing import Any
from urllib.parse import unquote

from orchestrator.secrets import HIDDEN
from orchestrator.secrets.hiding import find_secrets, is_hidden_whole, map_leaves
from orchestrator.secrets.literals import Values, find_userinfo
from orchestrator.secrets.logins import find_logins
from orchestrator.secrets.named import find_named
from orchestrator.secrets.names import is_value, looks_random
from orchestrator.secrets.text import Span, Text, hide, in_order, occurrences
from orchestrator.store.sensitive.addresses import canonical, find_addresses
from orchestrator.store.sensitive.common_names import is_common
from orchestrator.store.sensitive.names import Names
from orchestrator.store.sensitive.placeholders import Placeholders

_KINDS = ("secret", "user", "home", "host", "address", "mac", "email", "gpu")
_DESTINATION = re.compile(r"(?:\w+://)?(?:(.*)@)?(\[.*\]|[^:]*(?=:\d+$)|.*)(?::\d+)?", re.S)
_TELLING_KEY = re.compile(
    r"(?i)\w*(?:host|hostname|node|user|username|logname|owner|ssh|addr|address|ip|version|driver)"
)


@dataclass(frozen=True)
class Known:
    secrets: tuple[str, ...] = ()
    """Values. They are also found URL-encoded, JSON-escaped and in base64."""
    users: tuple[str, ...] = ()
    homes: tuple[str, ...] = ()
    """Absolute home folders."""
    hosts: tuple[str, ...] = ()
    """Host names and ssh destinations. The short form of an FQDN counts too."""
    addresses: tuple[str, ...] = ()
    """Numbered first, in this order."""
    keep: tuple[str, ...] = ()
    """Never altered, such as a Hub model id whose owner is also a user's name."""
    products: tuple[str, ...] = ()
    """The run's model, GPUs and packages. A user or host named like one is replaced only where it is plainly meant."""


class Redactor:
    """One for all the files of a report, so that an identity has the same placeholder in each."""

    def __init__(self, known: Known) -> None:
        self._keep = [word for word in (*known.keep, HIDDEN) if word]
        self._values = Values()
        self._names = Names(known.products)
        self._placeholders = Placeholders()
        self._counts: Counter[tuple[str, str]] = Counter()
        for value in known.secrets:
            self._values.add(value)
        places = [found for place in (*known.addresses, *known.hosts) if (found := _DESTINATION.fullmatch(place))]
        originals = [("user", self._names.add_user(user)) for user in (*known.users, *(p[1] or "" for p in places))]
        originals += [("user", self._names.add_home(home)) for home in known.homes]
        for place in (found[2] for found in places):
            if ":" in place or re.fullmatch(r"[\d./]+", place):
                originals.append(("address", canonical(place)))
            else:
                originals.append(("host", self._names.add_host(place)))
                self._placeholders.reserve(place.partition(".")[0].lower())
        for _, key in originals:
            self._placeholders.reserve(key or "")
        for kind, key in originals:
            if key:
                self._placeholders.of(kind, key)
        self._addresses = {key for kind, key in originals if key and kind == "address"}

    def learn(self, text: str) -> None:
        """Note the secrets and users that the text gives away, to replace them wherever they stand bare."""
        seen = Text(text)
        for span in self._unkept(seen, [*find_named(seen), *find_logins(seen)]):
            value = text[span.start : span.end]
            # Under `token` there may be a model's token, which is a word like any other.
            if span.key.lower() != "token" or looks_random(value):
                self._learn_secret(value)
        for span in self._unkept(seen, find_userinfo(seen)):
            name, _, password = text[span.start : span.end].partition(":")
            self._learn_secret(password)
            if span.kind == "secret" and (len(name) >= 20 or not password):
                self._learn_secret(name)
            elif is_value("", name):
                self._learn_user(name)
        for span in self._unkept(seen, self._names.find_homes(seen)):
            self._learn_user(span.key)
        for span in find_addresses(seen, self._addresses):
            self._placeholders.stays(span.kind, span.key)

    def text(self, text: str) -> str:
        counts = self._counts.copy() if text.startswith(("{", "[")) and "\n" not in text.rstrip() else None
        result = self._redact(text)
        if counts is not None and result != text and not _is_json(result) and _is_json(text):
            # Quotes in a string can mislead the search for a value's end. Parsed, they cannot.
            self._counts = counts
            return json.dumps(self.data(json.loads(text))) + text[len(text.rstrip()) :]
        return result

    def data(self, value: Any) -> Any:
        """A redacted copy of JSON-like data."""
        return self._keys(map_leaves(value, "", self._leaf), "")

    def replaced(self) -> list[dict[str, Any]]:
        """What was replaced so far, without the originals."""
        order = sorted(self._counts, key=lambda entry: (_KINDS.index(entry[0]), len(entry[1]), entry[1]))
        return [{"kind": kind, "placeholder": name, "count": self._counts[kind, name]} for kind, name in order]

    def _leaf(self, name: str, value: Any) -> Any:
        if value not in self._keep and (
            is_hidden_whole(name, value) or (type(value) is int and str(value) in self._values)
        ):
            self._counts["secret", HIDDEN] += 1
            return HIDDEN
        if not isinstance(value, str):
            return value
        return self._after(f"{name}=", value) if _TELLING_KEY.fullmatch(name) else self.text(value)

    def _keys(self, value: Any, name: str) -> Any:
        if isinstance(value, dict):
            label = "nodes/" if name == "nodes" else ""
            return {
                self._after(label, key) if isinstance(key, str) else key: self._keys(item, key)
                for key, item in value.items()
            }
        return [self._keys(item, "") for item in value] if isinstance(value, list) else value

    def _after(self, label: str, value: str) -> str:
        """Redact a value in the light of its key, which may show that it is a host's name or a version."""
        counts, result = self._counts.copy(), self.text(label + value)
        if result.startswith(label):
            return result[len(label) :]
        self._counts = counts
        return self.text(value)

    def _learn_secret(self, value: str) -> None:
        for spelling in (value, unquote(value)):
            if is_value("", spelling) and not is_common(spelling):
                self._values.add(spelling, whole_word=not looks_random(spelling))

    def _learn_user(self, name: str) -> None:
        if not self._placeholders.stays("user", name.lower()):
            self._names.add_user(name)

    def _redact(self, raw: str) -> str:
        text = Text(raw)
        if secrets := self._unkept(text, [*self._values.find(text), *find_secrets(text)]):
            raw, count = hide(raw, secrets)
            self._counts["secret", HIDDEN] += count
            text = Text(raw)
        spans = [span for span in find_userinfo(text) if span.kind == "user" and span.key not in ("git", "root")]
        spans += [*self._names.find(text), *find_addresses(text, self._addresses)]
        return self._rename(text.raw, self._unkept(text, spans))

    def _unkept(self, text: Text, spans: Iterable[Span]) -> list[Span]:
        """In order. A span that only overlaps a kept string is still replaced."""
        ordered = in_order(spans)
        kept = sorted((at, at + len(word)) for word in self._keep if ordered for at in occurrences(text.raw, word))
        if not kept:
            return ordered
        starts = [start for start, _ in kept]
        reach = [0, *accumulate((end for _, end in kept), max)]
        return [span for span in ordered if reach[bisect_right(starts, span.start)] < span.end]

    def _rename(self, raw: str, spans: list[Span]) -> str:
        # All are looked at before any is numbered, so that no placeholder equals an address that stays.
        staying = [self._placeholders.stays(_series(span), span.key) for span in spans]
        pieces, at, covered = [], 0, 0
        for span, stays in zip(spans, staying, strict=True):
            if span.start < covered:
                continue
            covered = span.end
            if stays:
                continue
            placeholder = self._placeholders.of(_series(span), span.key)
            placeholder = f"/home/{placeholder}" if span.kind == "home" else placeholder
            self._counts[span.kind, placeholder] += 1
            if span.kind == "address" and "-" in raw[span.start : span.end]:
                placeholder = placeholder.replace(".", "-")
            pieces += [raw[at : span.start], placeholder]
            at = span.end
        return "".join(pieces) + raw[at:]


def _series(span: Span) -> str:
    """A home is numbered as its user is."""
    return "user" if span.kind == "home" else span.kind


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True
