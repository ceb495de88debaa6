"""A reversible tokenizer: up to three lower-case letters, with or without a space before them, or else one byte."""

from __future__ import annotations

import re
from functools import cache
from typing import Any

BOS = 256
_FIRST_WORD = 257
VOCABULARY = _FIRST_WORD + 2 * (1 + 26 + 26**2 + 26**3)
_PIECE = re.compile(rb" ?[a-z]{1,3}|.", re.DOTALL)


def encode(text: str, special: bool = True) -> list[int]:
    return [BOS] * special + [_id_of(piece) for piece in _PIECE.findall(text.encode())]


def encode_chat(messages: list[dict[str, Any]]) -> list[int]:
    turns = "".join(f"<{message['role']}>\n{_text_of(message['content'])}\n" for message in messages)
    return encode(f"{turns}<assistant>\n")


def decode(ids: list[int]) -> str:
    return b"".join(_piece_of(one) for one in ids).decode(errors="replace")


@cache
def word(number: int) -> str:
    """A space and three letters, for any number below 26**3."""
    return " " + "".join(chr(97 + number // place % 26) for place in (676, 26, 1))


def _text_of(content: str | list[dict[str, str]]) -> str:
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)


@cache
def _id_of(piece: bytes) -> int:
    if not piece[-1:].islower():
        return piece[0]
    number = 0
    for letter in piece.lstrip():
        number = number * 26 + letter - 96
    return _FIRST_WORD + 2 * number + piece.startswith(b" ")


def _piece_of(token: int) -> bytes:
    if not 0 <= token < VOCABULARY:
        raise ValueError(f"Token id {token} is out of vocabulary")
    if token < _FIRST_WORD:
        return b"<s>" if token == BOS else bytes([token])
    number, spaced = divmod(token - _FIRST_WORD, 2)
    letters = b""
    while number:
        number, letter = divmod(number - 1, 26)
        letters = bytes([97 + letter]) + letters
    return b" " * spaced + letters
