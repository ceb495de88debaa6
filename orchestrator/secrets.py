"""Which values are secrets, and how they are hidden."""

import re
from collections.abc import Iterable, Mapping

HIDDEN = "<secret>"
MIN_LENGTH = 6
"""Shorter values are not searched for in text, since that would garble it."""

# These name a token of a model's vocabulary.
_VOCABULARY = re.compile(
    r"(^|[_-])(eos|bos|pad|unk|sep|mask|stop|start|end|image|per|first|next|last|special)[_-]token$", re.I
)
_NAME = re.compile(r"(^|[_-])(TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|(API|ACCESS|SECRET)[_-]?KEY)$", re.I)

# One pattern each, starting with a literal: searched one by one, they are many times faster than their union.
TOKEN_SHAPES = (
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


def is_secret(name: str) -> bool:
    return bool(_NAME.search(name)) and not _VOCABULARY.search(name)


def hide_env(env: Mapping[str, str]) -> dict[str, str]:
    return {name: HIDDEN if is_secret(name) else value for name, value in env.items()}


def hide_values(text: str, values: Iterable[str]) -> str:
    for value in sorted(values, key=len, reverse=True):
        if len(value) >= MIN_LENGTH:
            text = text.replace(value, HIDDEN)
    return text


def hide_in_yaml(text: str) -> str:
    """Blank the value of each `NAME: value` line whose name is a secret's, however short the value is."""
    line = re.compile(r"(?m)^([ \t]*([\w-]+):[ \t]+)[^\s#&*|>\[{].*$")
    return line.sub(lambda found: found[1] + HIDDEN if is_secret(found[2]) else found[0], text)


def hide_in_assignment(text: str) -> str:
    key = text.partition("=")[0]
    return f"{key}={HIDDEN}" if is_secret(key.rpartition(".")[2]) else text
