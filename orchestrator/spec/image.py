"""The `image` section: where the engine comes from."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, PositiveInt, model_validator

from orchestrator.spec.model import LocalPath, Model, PathOrName, Requirement
from orchestrator.spec.scalars import OneOrMany, Text

PullRequest = Annotated[PositiveInt, BeforeValidator(lambda value: str(value).lstrip("#"))]


class Image(Model):
    from_: Text | None = Field(None, alias="from")
    version: Text | None = None
    wheel: PathOrName | None = None
    ref: Text | None = None
    repo: Text | None = None
    prs: Annotated[tuple[PullRequest, ...], OneOrMany] = ()
    source: LocalPath | None = None
    python: PathOrName | None = None
    patches: Annotated[tuple[LocalPath, ...], OneOrMany] = ()
    cuda: Text | None = None
    pip: Annotated[tuple[Requirement, ...], OneOrMany] = ()

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        return {"from": data} if isinstance(data, str) else data

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        origins = {"from": self.from_, "version": self.version, "ref": self.ref, "source": self.source}
        given = [key for key, value in (origins | {"python": self.python}).items() if value]
        if len(given) > 1:
            raise ValueError(f"{' and '.join(given)} each say where the engine comes from. Keep one")
        return self

    def label(self) -> str:
        origin = self.from_ or self.version or self.ref or self.source or self.python or self.wheel or "base"
        return origin + "".join(f"+pr{number}" for number in self.prs) + ("+patches" if self.patches else "")
