"""Limits on metrics, and `seek`, which looks for the highest load within them."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from orchestrator.spec.model import Model
from orchestrator.spec.scalars import Finite


def _bound(description: str | None = None) -> Any:
    """One that is not set is left out where the limit is shown, as in a cell's id."""
    return Field(default=None, description=description, exclude_if=lambda bound: bound is None)


class Limit(Model):
    min: Finite | None = _bound()
    max: Finite | None = _bound()

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        if not isinstance(data, str):
            return data
        if not (found := re.fullmatch(r"([<>])=? *(\S+)", data)):
            raise ValueError(f'`{data}` is not a limit. Write {{min: N}}, {{max: N}} or "<= N"')
        return {"max" if found[1] == "<" else "min": found[2]}


def _metric_names(limits: dict[str, Limit]) -> dict[str, Limit]:
    return {name.replace("-", "_"): limit for name, limit in limits.items()}


def _varied(value: Any) -> Any:
    return (
        f"bench.{value.lower().removeprefix('bench.').lstrip('-').replace('_', '-')}"
        if isinstance(value, str)
        else value
    )


def _share(value: Any) -> Any:
    if isinstance(value, str) and re.fullmatch(r"[0-9.]+ *%", value):
        return float(value.rstrip("% ")) / 100
    return value


class Seek(Model):
    """Find the highest load at which the metrics stay within their limits."""

    vary: Annotated[Literal["bench.max-concurrency", "bench.request-rate"], BeforeValidator(_varied)]
    limits: Annotated[dict[str, Limit], AfterValidator(_metric_names)]
    min: Annotated[Finite, Field(gt=0)] | None = _bound("The lowest load to try.")
    max: Annotated[Finite, Field(gt=0)] | None = _bound("The highest load to try.")
    within: Annotated[float, Field(ge=0.005, le=0.5), BeforeValidator(_share)] = 0.05
    probes: Annotated[int, Field(ge=2, le=100)] = Field(default=10, description="The most benches to run.")

    @property
    def counts(self) -> bool:
        """Whether the load is a whole number."""
        return self.vary == "bench.max-concurrency"

    @model_validator(mode="after")
    def _can_be_sought(self) -> Self:
        if not self.limits or any(limit.min is None and limit.max is None for limit in self.limits.values()):
            raise ValueError('there is no limit to stay within. Write it like `limits: {p99_ttft_ms: "<= 500"}`')
        if self.min and self.max and self.min > self.max:
            raise ValueError(f"min {self.min:g} is above max {self.max:g}. Swap them")
        if self.counts and any(bound and bound % 1 for bound in (self.min, self.max)):
            raise ValueError("a concurrency is a whole number. Correct `min` and `max`")
        return self
