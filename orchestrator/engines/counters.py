"""A server's Prometheus counters, and what those of a split say about the KV that moved."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

_SAMPLE = re.compile(r"(?m)^([A-Za-z_:][\w:]*)(\{.*\})? (\S+)")


@dataclass(frozen=True)
class Counters:
    samples: list[tuple[str, str, float]] = field(default_factory=list)
    """Each has its name, the text of its labels and its value."""

    @classmethod
    def parse(cls, text: str) -> "Counters":
        samples = []
        for name, labels, value in _SAMPLE.findall(text):
            with suppress(ValueError):
                if abs(number := float(value)) < float("inf"):
                    samples.append((name, labels, number))
        return cls(samples)

    @classmethod
    def growth(cls, pairs: Iterable[tuple[str, str]]) -> "Counters":
        """Return what the counters of some servers gained, from each one's `/metrics` before and after."""
        samples = []
        for before, after in pairs:
            samples += [(name, labels, -value) for name, labels, value in cls.parse(before).samples]
            samples += cls.parse(after).samples
        return cls(samples)

    def has(self, prefix: str) -> bool:
        return any(name.startswith(prefix) for name, _, _ in self.samples)

    def total(self, wanted: str, label: str = "") -> float:
        """Return the sum of a name's samples. `label` is such as `source="local_compute"`."""
        return sum(value for name, labels, value in self.samples if name == wanted and label in labels)


@dataclass(frozen=True)
class Transfer:
    """What happened to KV during one load."""

    moved: bool
    tokens: int | None
    """The prompt tokens whose KV reached decode. Some releases count only bytes."""
    recomputed: int = 0
    """The prompt tokens that decode computed by itself."""
    failed: int = 0
    expired: int = 0
    """The requests whose KV prefill gave up before it heard that decode had it."""
    late: int = 0
    """The pulls that came after that, and so may have read another request's KV."""
