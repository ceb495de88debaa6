"""Find numbers that YAML has cut at their commas: `[8,192, 16,384]` is a list of four."""

import re
from collections.abc import Sequence
from itertools import pairwise

_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]+)?")
_DECIMAL = re.compile(r"-?[0-9]+,[0-9]+")


def split_number(groups: Sequence[Sequence[str]], is_axis: bool) -> str | None:
    """Return the problem with a list, if it has one. Each group holds items that only a bare comma separates."""
    texts = [",".join(group) for group in groups]
    # A writer who puts a space after some commas means something else by the others.
    spaced = len(groups) > 1
    for group, text in zip(groups, texts, strict=True):
        if spaced and _THOUSANDS.fullmatch(text):
            return _problem(text, text.replace(",", ""))
        if spaced and is_axis and _DECIMAL.fullmatch(text) and (group[0] == "0" or _are_decimals(texts)):
            return _problem(text, text.replace(",", "."))
        for pair in filter(_looks_like_thousands, map(",".join, pairwise(group))):
            number = text if _THOUSANDS.fullmatch(text) and len(group) < 4 else pair
            return _problem(number, number.replace(",", ""))
    return None


def _are_decimals(texts: Sequence[str]) -> bool:
    return sum(bool(_DECIMAL.fullmatch(text)) for text in texts) > 1


def _looks_like_thousands(pair: str) -> bool:
    """Tell by the digits alone whether a pair is one number: `1,000` and `16,384` are, and `128,256` is two."""
    if not _THOUSANDS.fullmatch(pair) or "." in pair:
        return False
    last = pair[-3:]
    return last.startswith("0") or (int(pair.replace(",", "")) % 1024 == 0 and int(last).bit_count() > 1)


def _problem(written: str, number: str) -> str:
    return (
        f"YAML splits `{written}` at the comma. "
        f"Write {number} for one number, or `{written.replace(',', ', ')}` for several."
    )
