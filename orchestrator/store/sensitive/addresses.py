"""What identifies a machine by its shape: IP addresses, GIDs, MACs and GPU UUIDs."""

import ipaddress
import re
from collections.abc import Container, Iterator
from functools import lru_cache

from orchestrator.secrets.text import Span, Text
from orchestrator.store.sensitive.versions import is_version

# Each starts at a literal and the rest is looked up backwards, which is much faster than trying at every digit.
_DOTTED = re.compile(r"\.(?<=\d\.)\d{1,3}\.\d{1,3}\.\d{1,3}(?!\d|\.\d)", re.A)
_FIRST_PART = re.compile(r"(?<!\d)(?<!\d\.)\d{1,3}\Z", re.A)
_DASHED = re.compile(r"ip-(\d{1,3}(?:-\d{1,3}){3})(?!\d)", re.A)
_COLONS = re.compile(r":(?::|[0-9a-f]{1,4}:[0-9a-f]{1,4}:[0-9a-f]{0,4}:)[0-9a-f:]*+")
_HEX_AND_COLONS = "0123456789abcdef:"
_MAC = re.compile(r"[0-9a-f]{2}(?::[0-9a-f]{2}){5,19}")
_DECIMAL_GID = re.compile(r"\d{2,3}(?::\d{2,3}){15}")
_GPU = [re.compile(rf"{kind}-([0-9a-f]{{8}}(?:-[0-9a-f]{{4}}){{3}}-[0-9a-f]{{12}})") for kind in ("gpu", "mig")]


@lru_cache(maxsize=4096)
def canonical(address: str) -> str | None:
    """None for what is no address, or is the same on every machine."""
    try:
        parsed = ipaddress.ip_address(address.partition("/")[0].partition("%")[0].strip("[]"))
    except ValueError:
        return None
    if parsed.version == 4:
        return None if parsed.packed[0] in (0, 127) or parsed.packed[0] >= 224 else str(parsed)
    # Other prefixes are not in use, and C++ names such as `add::face` fall among them.
    routed = 0x20 <= parsed.packed[0] <= 0x3F or 0xFC <= parsed.packed[0] <= 0xFE
    mapped = int(parsed) >> 32 == 0xFFFF
    return str(parsed) if (routed or mapped) and str(parsed) != "fe80::" else None


def find_addresses(text: Text, known: Container[str]) -> Iterator[Span]:
    yield from _dotted(text, known)
    yield from _with_colons(text)
    for found in _DASHED.finditer(text.lower):
        if text.starts_word(found.start()) and (address := canonical(found[1].replace("-", "."))):
            yield Span(*found.span(1), "address", address)
    for pattern in _GPU:
        for found in pattern.finditer(text.lower):
            yield Span(*found.span(1), "gpu", found[1])


def _dotted(text: Text, known: Container[str]) -> Iterator[Span]:
    lower = text.lower
    for found in _DOTTED.finditer(lower):
        first = _FIRST_PART.search(lower, max(0, found.start() - 3), found.start())
        if not first or not (address := canonical(first[0] + found[0])):
            continue
        start, end = first.start(), found.end()
        if address in known or not is_version(text, start, end):
            yield Span(start, end, "address", address)


def _with_colons(text: Text) -> Iterator[Span]:
    lower = text.lower
    for found in _COLONS.finditer(lower):
        before = text.before(found.start(), 16)
        start, end = found.start() - len(before) + len(before.rstrip(_HEX_AND_COLONS)), found.end()
        if not text.starts_word(start) or (lower[start] == ":" and lower[start + 1] != ":"):
            start = lower.index(":", start) + 1  # After a label, as in `eth0:fe80::1`.
        if lower[end - 1] == ":" and lower[end - 2] != ":":
            end -= 1
        elif not text.ends_word(end):
            continue
        word = lower[start:end]
        if len(word) > 64 or not word.strip("0f:"):
            continue
        if _DECIMAL_GID.fullmatch(word):
            yield Span(start, end, "address", word)
        elif _MAC.fullmatch(word):
            yield Span(start, end, "mac", word)
        elif any(map(str.isdigit, word)):
            # A port may follow without brackets.
            for candidate in (word, word.rpartition(":")[0]):
                if address := canonical(candidate):
                    yield Span(start, start + len(candidate), "address", address)
                    break
