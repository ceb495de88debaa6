"""What a reader found, before it is shaped into a playbook and a topology."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal

from orchestrator.spec.flags import KeyPath

Mark = Literal["BLANK", "GUESS", "LEFTOVER"]
_UNRESOLVED = re.compile(r"\$[{(A-Za-z_@*0-9]|^`|<[A-Za-z][\w -]*>|(?<!\{)\{[a-z_]+\}|^\{\{ *\.?[\w.]+ *\}\}$")


def is_unresolved(value: object) -> bool:
    """Return whether a variable or a placeholder stands where a value should."""
    if isinstance(value, dict | list):
        return any(map(is_unresolved, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and bool(_UNRESOLVED.search(value))


def count(value: Any, most: int = 4096) -> int | None:
    """Return a whole number from 1 to `most`, if the value is one."""
    return int(value) if re.fullmatch(r"[0-9]{1,9}", str(value)) and 0 < int(value) <= most else None


def mapping(value: object) -> dict[str, object]:
    return value if isinstance(value, dict) else {}


@dataclass(frozen=True)
class Note:
    mark: Mark
    key: str
    """The key of the playbook or the topology that the note stands above. Empty for the playbook's end."""
    text: str


@dataclass
class Draft:
    kind: str = "report or script"
    engine: str = "vllm"
    model: str | None = None
    sizes: dict[str, int] = field(default_factory=dict)
    launcher: str | None = None
    serve: dict[KeyPath, Any] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)
    bench: dict[str, object] = field(default_factory=dict)
    cells: list[dict[str, Any]] = field(default_factory=list)
    image: dict[str, object] = field(default_factory=dict)
    nodes: int | None = None
    gpu: str | None = None
    likely_gpu: str | None = None
    """For the topology, where the source names no GPU of its own."""
    per_node: int | None = None
    fabric: str | None = None
    secrets: list[str] = field(default_factory=list)
    secret_values: set[str] = field(default_factory=set)
    notes: dict[Note, None] = field(default_factory=dict)

    def note(self, mark: Mark, key: str, text: str) -> None:
        self.notes[Note(mark, key, text)] = None
