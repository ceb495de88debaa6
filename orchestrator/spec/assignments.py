"""Every way to write a setting (a section, a dotted key, a pasted flag) as one flat list of paths and values."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from orchestrator.errors import InputError
from orchestrator.spec.flags import KeyPath, flag_settings, parse_json, split_flags
from orchestrator.spec.model import fold_key
from orchestrator.spec.settings import BENCH_ALIASES, BENCH_IGNORED, OutputLen
from orchestrator.spec.yamlfile import MAX_DEPTH, Document, Key

_SECTIONS = ("serve", "env", "bench", "parallelism", "timeouts")


@dataclass(frozen=True)
class Assignment:
    path: KeyPath
    value: Any
    place: str

    @property
    def dotted(self) -> str:
        """The path as it is shown: bench flags with dashes, like serve flags."""
        if self.path[0] == "bench" and len(self.path) > 1:
            return ".".join(("bench", self.path[1].replace("_", "-"), *self.path[2:]))
        return ".".join(self.path)


class Reader:
    """Flattens parts of one document for one engine, gathering problems instead of stopping at the first."""

    def __init__(self, document: Document, engine: str, problems: list[str]) -> None:
        self.document = document
        self.engine = engine
        self.problems = problems

    def mapping(self, data: dict[str, Any], at: Key) -> list[Assignment]:
        found = [item for key, value in data.items() for item in self.entry(key, value, (*at, key))]
        self._check_conflicts(found)
        return found

    def entry(self, dotted: str, value: Any, at: Key) -> list[Assignment]:
        """A whole section is split into its keys, so that it adds to the base instead of replacing it."""
        section, _, rest = dotted.partition(".")
        section, place = fold_key(section), self.document.place(*at)
        try:
            if rest or section not in _SECTIONS:
                return [Assignment(path, item, place) for path, item in self._paths(section, rest, value)]
            if isinstance(value, dict):
                return [one for key, item in value.items() for one in self.entry(f"{section}.{key}", item, (*at, key))]
            pasted = (pair for key, item in self._pasted(section, value) for pair in self._paths(section, key, item))
            return [Assignment(path, item, place) for path, item in _last_wins(pasted)]
        except ValueError as error:
            self.problems.append(f"{place}: {section}: {error}.")
            return []

    def _pasted(self, section: str, value: Any) -> list[tuple[str, Any]]:
        if value is None:
            return []
        if section in ("serve", "bench"):
            return split_flags(value, self.engine if section == "serve" else "bench")
        if section == "env" and isinstance(value, list) and all("=" in str(item) for item in value):
            return [(name, text) for name, _, text in (str(item).partition("=") for item in value)]
        raise ValueError("this is not a mapping. Write `key: value` pairs")

    def _paths(self, section: str, rest: str, value: Any) -> Iterator[tuple[KeyPath, Any]]:
        if rest.count(".") > MAX_DEPTH:
            raise ValueError(f"the key nests deeper than the limit of {MAX_DEPTH}. Flatten it")
        if not rest:
            yield (section,), value
        elif section == "serve":
            yield from flag_settings(rest, value, self.engine)
        elif section == "env":
            yield (section, rest), value
        else:
            key, *nested = rest.split(".")
            key = fold_key(key)
            if section == "bench" and key == "extra_body" and isinstance(value, str) and not nested:
                value = parse_json("extra-body", value)
            if section == "bench" and key == "no_ignore_eos" and str(value).lower() == "true":
                key, value = "ignore_eos", False
            if section == "bench" and key == "output_len" and isinstance(value, str):
                value = OutputLen(value)
            if section != "bench":
                yield (section, key, *nested), value
            elif key == "flags":
                yield (section, key, *map(_dashed, nested[:1]), *nested[1:]), value if nested else _tool_flags(value)
            elif key not in BENCH_IGNORED:
                yield (section, BENCH_ALIASES.get(key, key), *nested), value

    def _check_conflicts(self, assignments: list[Assignment]) -> None:
        """Spellings of one flag merge, but two values for one setting are an error."""
        seen: dict[KeyPath, tuple[Any, str]] = {}
        for assignment in assignments:
            for path, value in _leaves(assignment.path, assignment.value):
                first, place = seen.setdefault(path, (value, assignment.place))
                if _spelling(first) != _spelling(value):
                    self.problems.append(
                        f"{assignment.place}: duplicate key: {'.'.join(path)} is already set at {place}. Keep one."
                    )


def _dashed(flag: str) -> str:
    return flag.lstrip("-").replace("_", "-")


def _tool_flags(value: Any) -> Any:
    value = dict(split_flags(value, "bench")) if isinstance(value, str | list) else value
    return {_dashed(name): item for name, item in value.items()} if isinstance(value, dict) else value


def _spelling(value: Any) -> str:
    text = str(value)
    return text.lower() if text.lower() in ("true", "false") else text


def _last_wins(pairs: Iterable[tuple[KeyPath, Any]]) -> Iterator[tuple[KeyPath, Any]]:
    """On a command line a repeated flag keeps its last value, and JSON values merge."""
    yield from {leaf: item for path, value in pairs for leaf, item in _leaves(path, value)}.items()


def _leaves(path: KeyPath, value: Any) -> Iterator[tuple[KeyPath, Any]]:
    if isinstance(value, dict) and value:
        for key, item in value.items():
            yield from _leaves((*path, key), item)
    else:
        yield path, value


def merge(assignments: Iterable[Assignment], problems: list[str]) -> dict[str, Any]:
    """The nested data of one layer, in which mappings for the same path merge."""
    data: dict[str, Any] = {}
    for assignment in assignments:
        value = assignment.value
        if assignment.path == ("image",) and isinstance(value, str):
            value = {"from": value}
        for path, leaf in _leaves(assignment.path, value):
            try:
                data = _set(data, path, leaf, assignment.place)
            except InputError as error:
                problems += error.problems
    return data


def override(data: dict[str, Any], assignments: Iterable[Assignment]) -> dict[str, Any]:
    """A copy of `data` with the assignments on top. An empty value removes the key."""
    for assignment in sorted(assignments, key=lambda one: len(one.path)):
        data = _set(data, assignment.path, assignment.value, assignment.place, remove=assignment.value is None)
    return data


def _set(data: dict[str, Any], path: KeyPath, value: Any, place: str, remove: bool = False) -> dict[str, Any]:
    key, copy = path[0], dict(data)
    if len(path) > 1:
        inner = data.get(key) or {}
        if not isinstance(inner, dict):
            raise InputError(f"{place}: `{key}` is `{inner}`, which has no key `{path[1]}`. Make it a mapping.")
        copy[key] = _set(inner, path[1:], value, place, remove)
        remove = remove and not copy[key]
    else:
        copy[key] = value
    if remove:
        del copy[key]
    return copy
