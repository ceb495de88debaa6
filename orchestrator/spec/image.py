"""The `image` section: where the engine comes from."""

import re
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PositiveInt,
    PrivateAttr,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

from orchestrator.spec.model import LocalPath, Model, PathOrName, Requirement
from orchestrator.spec.scalars import Env, OneOrMany, Text, matching

_image_name = matching(
    r"(?a)[a-zA-Z0-9][\w./:@-]{0,400}", "is not an image's name. Write it like vllm/vllm-openai:v0.33.0"
)
_git_ref = matching(r"\w[\w./+@~^-]*", "is not a commit, tag or branch. Write it like 4d51588 or v0.33.0")


def _cuda_version(text: str) -> str:
    if not re.fullmatch(r"[0-9]{2}(\.[0-9]+){0,2}", text):
        raise ValueError(f"`{text}` is not a CUDA version. Write it like 13.0 or 12.9.1")
    return text if "." in text else f"{text}.0"


PullRequest = Annotated[PositiveInt, BeforeValidator(lambda value: str(value).rpartition("/pull/")[2].lstrip("#"))]
ImageName = Annotated[str, AfterValidator(_image_name)]
GitRef = Annotated[str, AfterValidator(_git_ref)]


class Image(Model):
    # Something that is already built.
    from_: ImageName | None = Field(default=None, alias="from")
    version: Text | None = None
    wheel: PathOrName | None = None
    python: PathOrName | None = None
    # Source code.
    ref: GitRef | None = None
    repo: PathOrName | None = None
    source: LocalPath | None = None
    built_from: GitRef | None = None
    """With both kinds: the commit of the built one, over which the source's Python changes are laid."""
    prs: Annotated[tuple[PullRequest, ...], OneOrMany] = ()
    patches: Annotated[tuple[LocalPath, ...], OneOrMany] = ()
    unavailable: Text | None = Field(
        default=None,
        description="Why the playbook names no engine. Nothing is built or run until `from` or another key names one.",
    )
    # How to build.
    cuda: Annotated[str, AfterValidator(_cuda_version)] | None = None
    build_args: Env = Field(default_factory=dict)
    pip: Annotated[tuple[Requirement, ...], OneOrMany] = ()
    setup: Annotated[tuple[Text, ...], OneOrMany] = ()
    tools: bool = True
    """Whether to add Ray and py-spy to an image that lacks them."""
    _engine: str | None = PrivateAttr(default=None)
    _needs: tuple[str, ...] = PrivateAttr(default=())

    @property
    def engine(self) -> str | None:
        """The engine whose versions and sources these are. None is the default one, which a topology's image has."""
        return self._engine

    @property
    def needs(self) -> tuple[str, ...]:
        """The distributions that the server needs beside its engine, such as a router."""
        return self._needs

    def serving(self, engine: str | None, needs: tuple[str, ...] = ()) -> Self:
        image = self.model_copy()
        image._engine, image._needs = engine, needs
        return image

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        return {"from": data} if isinstance(data, str) else data

    @property
    def prebuilt(self) -> bool:
        return bool(self.from_ or self.version or self.wheel or self.python)

    @property
    def awaited(self) -> bool:
        """Whether the user has yet to name the engine."""
        return bool(self.unavailable) and not (self.prebuilt or self.ref or self.source)

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        built = {"from": self.from_, "version": self.version or self.wheel, "python": self.python}
        code = {"ref": self.ref, "source": self.source}
        given = [[key for key, value in kind.items() if value] for kind in (built, code)]
        for keys in given:
            if len(keys) > 1:
                raise ValueError(f"{' and '.join(keys)} each say where the engine comes from. Keep one")
        if all(given) and not self.built_from:
            raise ValueError(
                f"{given[0][0]} and {given[1][0]} each say where the engine comes from. Keep one, or lay the source's "
                "Python changes over the built one by naming its commit in `built_from`"
            )
        if self.built_from and not all(given):
            raise ValueError("built_from needs both a built engine and `ref` or `source`. Add what is missing")
        if (self.prs or self.patches) and not any(given):
            raise ValueError("there is nothing to apply the changes to. Add `ref`, `source`, `version` or `from`")
        return self

    @model_serializer(mode="wrap")
    def _without_an_answered_request(self, dump: SerializerFunctionWrapHandler) -> dict[str, object]:
        """`unavailable` is no part of an engine, so it must not change an engine's keys or reach its bundle."""
        return {key: value for key, value in dump(self).items() if key != "unavailable" or self.awaited}

    def label(self) -> str:
        if self.awaited:
            return "<image.from>"
        origin = self.ref or self.source or self.from_ or self.version or self.python or self.wheel or "base"
        return origin + "".join(f"+pr{number}" for number in self.prs) + ("+patches" if self.patches else "")
