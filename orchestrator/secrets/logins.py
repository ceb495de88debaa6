"""Passwords that are told by their position: in the options of well-known programs, and in a netrc file."""

import re
from collections.abc import Iterator

from orchestrator.secrets.names import is_value, looks_random
from orchestrator.secrets.text import Span, Text

_VALUE = r"""(?:'(?P<a>[^'\n]{1,500})'|\\?"(?P<b>[^"\\\n]{1,500})\\?"|(?P<c>[^\s"'\\;|]{1,500}))"""
_GAP = r"""(?:\\?["'], ?|[ \t]+)"""
"""What parts two words, in a shell's line or in a printed list."""
_REST = re.compile(r"(?:[^\n;|&]|&(?!&)|(?<=\\)\n){0,2000}")
_START = r"""(?<![^\s"'])"""

# A row has the programs, the option, and whether its value is `name:password`.
_OPTIONS = [
    (names, re.compile(_START + option + _VALUE), with_name)
    for names, option, with_name in (
        (("curl",), rf"(?:-[a-zA-Z]{{0,6}}[uU]{_GAP}?|--(?:proxy-)?user(?:=|{_GAP}))", True),
        (("http ", "https "), rf"(?:-a|--auth)(?:=|{_GAP})", True),
        (("mysql", "mariadb"), "-p", False),
        (("sshpass",), rf"-p{_GAP}?", False),
        (("login", "mongo"), rf"-p{_GAP}", False),
        (("redis-cli", "valkey-cli"), rf"(?:-a|--pass){_GAP}", False),
        (("redis-server", "valkey-server"), rf"--(?:requirepass|masterauth){_GAP}", False),
    )
]
_COMMAND = re.compile(r"""(?:dump|admin|sh|restore|import|export|\.exe)?[\s"'\\]""")
_NETRC = re.compile(rf"password[ \t]+{_VALUE}")
_NETRC_ENTRY = re.compile(
    r"(?:\bmachine\s+(?:[\w-]+\.\S+|\S+(?=\s+login))|\bdefault(?=\s+login))"
    r"(?:\s+(?:login|account|port)\s+\S+)*\s+\Z"
)
_NETRC_PART = re.compile(r"(?:\b(?:login|machine)[ \t]+\S+\s+|(?:\A|\n)[ \t]*)\Z")


def find_logins(text: Text) -> Iterator[Span]:
    for names, option, with_name in _OPTIONS:
        for name in names:
            for start, end in _commands(text, name):
                for found in option.finditer(text.view, start, end):
                    yield from _password(text, found, with_name)
    for found in _NETRC.finditer(text.view):
        before = text.before(found.start(), 300)
        if _NETRC_ENTRY.search(before) or (_NETRC_PART.search(before) and looks_random(found[found.lastindex or 0])):
            yield from _password(text, found, with_name=False)


def _commands(text: Text, name: str) -> Iterator[tuple[int, int]]:
    """Yield where the arguments of each command of that name start and end."""
    at = 0
    while (at := text.view.find(name, at)) >= 0:
        start, at = at, at + len(name.rstrip())
        if text.starts_word(start) and _COMMAND.match(text.view, at) and (rest := _REST.match(text.view, at)):
            at = rest.end()
            yield rest.span()


def _password(text: Text, found: re.Match[str], with_name: bool) -> Iterator[Span]:
    start, end = found.span(found.lastindex or 0)
    if with_name:
        name, _, password = text.raw[start:end].partition(":")
        if not password and len(name) >= 20 and is_value("", name):  # Some services take a token as the name.
            yield Span(start, start + len(name), "secret")
        start = end - len(password)
    value = text.raw[start:end]
    if is_value("", value) and not value.startswith("-"):
        yield Span(start, end, "secret")
