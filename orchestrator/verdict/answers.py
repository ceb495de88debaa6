"""Whether the answers to a cell's checks are right."""

import re
from collections.abc import Iterator, Mapping

from orchestrator.store.records import Check

_REPEATED = re.compile(r"(.{1,60}?)\1{3,}", re.S)
_DEGENERATE_SHARE = 0.6


def is_degenerate(text: str) -> bool:
    """Whether one piece, repeated at least four times in a row, makes up most of the text."""
    longest = max((len(found[0]) for found in _REPEATED.finditer(text)), default=0)
    return longest >= 8 and longest >= _DEGENERATE_SHARE * len(text)


def wrong_answers(
    checks: list[Check], answers: list[str], references: Mapping[int, tuple[str, str]]
) -> Iterator[tuple[str, str]]:
    """The rule that each wrong answer breaks, and the words for it. `references` has a cell and its answer by check."""
    for number, (check, answer) in enumerate(zip(checks, answers, strict=True)):
        said = f"check {number + 1}: the answer {answer[:200]!r}"
        if check.pattern and not re.search(check.pattern, answer):
            yield f"pattern {check.pattern}", f"{said} does not match `{check.pattern}`"
        if check.no_repetition and is_degenerate(answer):
            yield "repetition", f"{said} repeats itself"
        if number in references and references[number][1] != answer:
            yield "reference", f"{said} differs from {references[number][1][:200]!r}, that of {references[number][0]}"
