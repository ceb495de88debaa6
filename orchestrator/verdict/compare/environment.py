"""What differs between two runs' lock.json."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any


def differences(a: Any, b: Any) -> list[dict[str, Any]]:
    """`{key, a, b}` for each fact that differs. Each side lists its values, over all of that run's clusters."""
    old, new = _facts(a), _facts(b)
    return [
        {"key": key, "a": sorted(old[key] - new[key] or old[key]), "b": sorted(new[key] - old[key] or new[key])}
        for key in sorted(old.keys() | new.keys())
        if old[key] != new[key]
    ]


def _facts(lock: dict[str, Any]) -> defaultdict[str, set[str]]:
    # A cluster's key is a hash that changes with its image, so it cannot pair the clusters of two runs.
    rest = {key: value for key, value in lock.items() if key not in ("format", "run", "clusters")}
    facts = defaultdict(set)
    for part in (rest, *lock.get("clusters", {}).values()):
        for key, value in _leaves(part, ()):
            facts[key].add(value)
    return facts


def _leaves(value: Any, path: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, (*path, key))
    elif isinstance(value, list):
        for number, item in enumerate(value):
            if isinstance(item, str) and "==" in item:
                name, _, version = item.partition("==")
                yield from _leaves(version, (*path, name))
            else:
                yield from _leaves(item, (*path, str(number)))
    elif value is not None:
        yield ".".join(path), str(value)
