"""The valid-looking stand-ins for identities."""

import ipaddress
import re
from collections import Counter

_OWN = {
    "user": re.compile(r"user\d+"),
    "host": re.compile(r"host\d+"),
    "email": re.compile(r"email\d+@example\.com"),
    "address": re.compile(r"192\.0\.2\.\d+|198\.1[89]\.\d+\.\d+|2001:db8::[0-9a-f]{1,4}(?::[0-9a-f]{1,4})?"),
    "mac": re.compile(r"02:00:00(?::[0-9a-f]{2}){3}"),
    "gpu": re.compile(r"00000000-0000-0000-0000-\d{12}"),
}


class Placeholders:
    def __init__(self) -> None:
        self._given: dict[tuple[str, str], str] = {}
        self._taken: set[str] = set()
        self._last: Counter[str] = Counter()

    def reserve(self, original: str) -> None:
        self._taken.add(original)

    def stays(self, kind: str, key: str) -> bool:
        """Whether the key reads as a placeholder and is no known original. If so, nothing new is given its name."""
        if (kind, key) in self._given or not _OWN[kind].fullmatch(key):
            return False
        self.reserve(key)
        return True

    def of(self, kind: str, key: str) -> str:
        series = "ipv6" if kind == "address" and ":" in key else kind
        while (kind, key) not in self._given:
            self._last[series] += 1
            placeholder = _numbered(series, self._last[series])
            if placeholder not in self._taken:
                self._given[kind, key] = placeholder
        return self._given[kind, key]


def _numbered(series: str, number: int) -> str:
    match series:
        case "address" if number < 255:
            return f"192.0.2.{number}"
        case "address":
            return str(ipaddress.IPv4Address("198.18.0.0") + (number - 254) % 2**17)
        case "ipv6":
            return str(ipaddress.IPv6Address("2001:db8::") + number)
        case "mac":
            return "02:00:00:" + number.to_bytes(3).hex(":")
        case "gpu":
            return f"00000000-0000-0000-0000-{number:012}"
        case "email":
            return f"email{number}@example.com"
    return f"{series}{number}"
