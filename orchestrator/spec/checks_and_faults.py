"""What a cell does to a server besides loading it: checks of its answers, and faults."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, NonNegativeInt, model_validator

from orchestrator.spec.model import Model
from orchestrator.spec.scalars import Lower


def _pattern(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise ValueError(f"`{text}` is not a regular expression: {error}. Escape its symbols") from None
    return text


Pattern = Annotated[str, AfterValidator(_pattern)]


class Check(Model):
    """A greedy request after the bench, and what its answer must be like."""

    prompt: Annotated[str, Field(min_length=1)]
    max_tokens: Annotated[int, Field(gt=0, le=256)] = 32
    pattern: Pattern | None = None
    no_repetition: bool = False
    same_as: dict[str, Any] | None = None
    """Settings that pick the cell whose answer this one must equal."""

    @model_validator(mode="after")
    def _checks_something(self) -> Self:
        if not (self.pattern or self.no_repetition or self.same_as):
            raise ValueError("the check asks nothing of the answer. Add `pattern`, `no_repetition` or `same_as`")
        return self


class Fault(Model):
    action: Annotated[Literal["freeze", "kill"], Lower]
    after: NonNegativeInt
    """Requests, warm-ups included."""
    node: str | None = None
    role: str | None = Field(
        default=None,
        exclude_if=lambda role: role is None,
        description="A role, for its first replica, or one replica such as `decode-1`.",
    )
