"""The rule files: their format, and the set that a diagnosis uses."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from orchestrator.errors import InputError
from orchestrator.spec.model import Model, check_version, in_file_order, suggest, validate
from orchestrator.spec.scalars import OneOrMany, Text
from orchestrator.spec.yamlfile import Document, read_document

VARIABLE = "ORCHESTRATOR_RULES"
BUILT_IN = [Path(__file__).with_name("data") / f"{name}.yaml" for name in ("harmless", "causes", "effects", "advice")]

Role = Literal[
    "cause", "wrapper", "timeout", "hint", "consequence", "harmless", "advisory",
    "step", "ready", "served", "tokens", "idle", "wait", "shutdown",
]  # fmt: skip
MARKS = ("step", "ready", "served", "tokens", "idle", "wait", "shutdown")
"""Roles that tell how far the server has come."""
_NEED_CATEGORY = ("cause", "wrapper", "timeout", "hint")


def _pattern(text: str) -> str:
    try:
        re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"not a regular expression: {error}. Put a backslash before a literal symbol") from None
    return text


def _phrase(text: str) -> str:
    if len(text.strip()) < 3 or "\n" in text:
        raise ValueError(f"`{text}` cannot pick out a line. Give three characters or more of one line")
    return text


Pattern = Annotated[Text, AfterValidator(_pattern)]
Texts = Annotated[tuple[Text, ...], OneOrMany]


class RuleEntry(Model):
    id: Text = ""
    category: Text | None = None
    role: Role = "cause"
    contains: Annotated[tuple[Annotated[Text, AfterValidator(_phrase)], ...], OneOrMany]
    pattern: Pattern | None = None
    unless: Pattern | None = None
    below: Annotated[int, Field(ge=0, le=20)] = 0
    repeated: Annotated[int, Field(ge=1)] = 1
    even_as_warning: bool = False
    advice: Texts = ()

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if not self.contains:
            raise ValueError("`contains` is empty. Give a phrase of the line")
        if self.role in _NEED_CATEGORY and self.category in (None, "none"):
            raise ValueError(f"a {self.role} needs a failure's `category`. Add one, or write `role: harmless`")
        if self.role == "advisory" and not (self.id and self.advice):
            raise ValueError("an advisory needs `id` and `advice`. Add them")
        return self


class CategoryEntry(Model):
    advice: Texts = ()


class RuleFile(Model):
    version: Text = ""
    categories: dict[Text, CategoryEntry | None] = Field(default_factory=dict)
    rules: tuple[RuleEntry, ...] = ()


@dataclass(frozen=True, eq=False)
class Rule:
    order: int
    id: str
    role: Role
    category: str
    phrases: tuple[str, ...]
    """In lower case."""
    pattern: re.Pattern[str] | None
    unless: re.Pattern[str] | None
    below: int
    repeated: int
    even_as_warning: bool
    advice: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Rules:
    rules: tuple[Rule, ...]
    advice: dict[str, tuple[str, ...]]

    @property
    def categories(self) -> tuple[str, ...]:
        return tuple(self.advice)

    @cached_property
    def _phrases(self) -> list[tuple[str, Rule]]:
        return [(phrase, rule) for rule in self.rules for phrase in rule.phrases]

    def match(self, text: str) -> Rule | None:
        """The first rule that fits a line."""
        lower = text.lower()
        for phrase, rule in self._phrases:
            if phrase not in lower or (rule.pattern and not rule.pattern.search(text)):
                continue
            if not (rule.unless and rule.unless.search(text)):
                return rule
        return None


def load_rules(extra: Sequence[Path] = ()) -> Rules:
    """The rules of `extra`, then of the files that ORCHESTRATOR_RULES names, then the built-in ones."""
    paths = [*extra, *(Path(name).expanduser() for name in os.environ.get(VARIABLE, "").split(os.pathsep) if name)]
    if not paths:
        return _built_in()
    files, problems = [], []
    for path in dict.fromkeys(paths):
        try:
            files.append(_read(path))
        except InputError as error:
            problems += error.problems
    if problems:
        raise InputError(problems)
    return _combine([*files, *_built_in_files()])


@cache
def _built_in_files() -> list[tuple[Document, RuleFile]]:
    return [_read(path) for path in BUILT_IN]


@cache
def _built_in() -> Rules:
    return _combine(_built_in_files())


def _read(path: Path) -> tuple[Document, RuleFile]:
    document = read_document(path)
    problems = [*check_version(document), *document.duplicates]
    try:
        file = validate(RuleFile, document.data, path.parent, lambda key: document.place(*key))
    except InputError as error:
        raise InputError(in_file_order([*problems, *error.problems])) from None
    problems += [
        f"{document.place('categories', name)}: `{name}` cannot name a category. Use lower case, digits and `_`."
        for name in file.categories
        if not re.fullmatch(r"[a-z][a-z0-9_]*", name)
    ]
    if problems:
        raise InputError(in_file_order(problems))
    return document, file


def _combine(files: Sequence[tuple[Document, RuleFile]]) -> Rules:
    advice: dict[str, tuple[str, ...]] = {}
    for _, file in files:
        for name, category in file.categories.items():
            advice[name] = advice.get(name, ()) + (category.advice if category else ())
    rules: list[Rule] = []
    problems = []
    for document, file in files:
        for index, entry in enumerate(file.rules):
            if entry.category and entry.category not in advice:
                problems.append(
                    f"{document.place('rules', index, 'category')}: unknown category `{entry.category}`. "
                    f"{suggest(entry.category, advice)} A new one goes under `categories`."
                )
            rules.append(_compile(len(rules), entry))
    if problems:
        raise InputError(problems)
    return Rules(tuple(rules), advice)


def _compile(order: int, entry: RuleEntry) -> Rule:
    return Rule(
        order=order,
        id=str(entry.id),
        role=entry.role,
        category=str(entry.category or "exception"),
        phrases=tuple(phrase.lower() for phrase in entry.contains),
        pattern=re.compile(entry.pattern) if entry.pattern else None,
        unless=re.compile(entry.unless) if entry.unless else None,
        below=entry.below,
        repeated=entry.repeated,
        even_as_warning=entry.even_as_warning,
        advice=entry.advice,
    )
