"""What goes into a diagnosis, and what comes out."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TypedDict


@dataclass(frozen=True)
class Log:
    path: Path
    name: str
    """How the file is named in a diagnosis."""
    node: str | None = None


class Advisory(TypedDict):
    """A notice that is no failure, but changes what a benchmark measures."""

    id: str
    text: str
    file: str
    line: int


class Other(TypedDict):
    category: str
    text: str
    file: str
    line: int
    count: int


@dataclass(frozen=True)
class Diagnosis:
    category: str = "none"
    root_cause: str = ""
    signature: str | None = None
    file: str | None = None
    line: int | None = None
    ranks: list[str] = field(default_factory=list)
    """As the log names them: `TP1`, `DP3`, `rank5`."""
    nodes: list[str] = field(default_factory=list)
    count: int = 0
    advice: list[str] = field(default_factory=list)
    advisories: list[Advisory] = field(default_factory=list)
    only_consequences: bool = False
    others: list[Other] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)
