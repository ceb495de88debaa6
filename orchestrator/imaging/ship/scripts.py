"""The shell scripts at the two ends of a folder's transfer.

The stream is only the files' bytes, end to end. Their names, sizes and digests reach the target in its script.
"""

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from shlex import quote

from orchestrator.imaging.ship.survey import STAGING

_CHECKS_AT_ONCE = 4
_SEND = r"""
give() {
    [ "$(stat -L -c %s "./$1")" = "$(($2 + $3))" ] || { echo "$1 has changed" >&2; exit 1; }
    dd if="./$1" bs=1M iflag=skip_bytes,count_bytes skip="$2" count="$3" status=none || exit
}
"""
# Bytes are written at their offset, not appended, so two runs that overlap do each other no harm.
_RECEIVE = r"""
fail() { echo "$1" >&2; : >"$failed"; exit 1; }
record() { printf '%s\0%s\0%s\0' "$@" | tee -a "$ledger"; }
take() {
    dd of="$staging/$1" bs=1M iflag=fullblock,count_bytes oflag=seek_bytes conv=notrunc seek="$2" count="$3" \
        status=none || { wait; exit 1; }
    [ "$(stat -c %s "$staging/$1")" -ge "$(($2 + $3))" ] || { wait; echo "the transfer was cut short" >&2; exit 1; }
}
place() {
    sum=$(sha256sum <"$staging/$1")
    [ "${sum%% *}" = "$2" ] || { rm -f "$staging/$1"; fail "$3 arrived with the wrong sha256"; }
    chmod "$4" "$staging/$1" && mkdir -p "$(dirname "./$3")" || fail "$3 could not be stored"
    stamp=$(stat -c '%s %.9Y' "$staging/$1")
    if [ -e "./$3" ] || [ -L "./$3" ]; then
        [ "$(stat -c '%s %.9Y' "./$3")" = "$5" ] || fail "$3 was written by something else meanwhile"
    fi
    mv -fT "$staging/$1" "./$3" || fail "$3 could not be stored"
    record wrote "$2 $stamp" "$3"
}
point() {
    mkdir -p "$(dirname "./$1")" && ln -sT $3 -- "$2" "./$1" || fail "the link $1 could not be made"
    record linked "$2" "$1"
}
"""


@dataclass(frozen=True)
class Part:
    """A file to send, from `offset` on."""

    name: str
    size: int
    digest: str
    mode: int
    staged_as: str
    offset: int = 0
    replaces: str = ""
    """The size and time of our own older file at that name."""


def sending(folder: str, parts: Sequence[Part]) -> str:
    lines = (f"give {quote(part.name)} {part.offset} {part.size - part.offset}" for part in parts)
    return "\n".join([f"cd {quote(folder)} || exit", _SEND, *lines])


def receiving(folder: str, ledger: str, parts: Sequence[Part], links: Mapping[str, tuple[str, bool]]) -> str:
    """Prints what it adds to the ledger. Each link has its text, and whether it replaces one of ours."""
    lines = [
        'rm -f "$0"; export LC_ALL=C',
        f"ledger={quote(ledger)} staging={STAGING} failed={STAGING}/failed.$$",
        f'cd {quote(folder)} && mkdir -p "$staging" {quote(posixpath.dirname(ledger))} && rm -f "$failed" || exit',
        _RECEIVE,
    ]
    for number, part in enumerate(parts, 1):
        lines += [
            f"take {part.staged_as} {part.offset} {part.size - part.offset}",
            f"place {part.staged_as} {part.digest} {quote(part.name)} {part.mode | 0o600:o} {quote(part.replaces)} &",
            *(["wait"] if number % _CHECKS_AT_ONCE == 0 else []),
        ]
    lines += ["wait", '[ ! -e "$failed" ] || exit 1']
    lines += [f"point {quote(name)} {quote(text)} {'-f' if force else ''}" for name, (text, force) in links.items()]
    return "\n".join([*lines, 'rm -rf "$staging"', ""])
