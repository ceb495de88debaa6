"""What the controller saw during one attempt at a cell. It holds facts only: the verdict is drawn from it."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from orchestrator.store.files import read_json, write_json

FORMAT = 1
_FILE = "evidence.json"


@dataclass(frozen=True)
class Ending:
    """Why watching stopped."""

    kind: Literal["finished", "exit", "unhealthy", "stall", "timeout", "bed", "interrupted"]
    detail: str = ""
    exits: list[dict[str, Any]] = field(default_factory=list)
    """`{node, job, status}` of each process that ended by itself."""


@dataclass
class Evidence:
    phase: Literal["start", "bench"]
    ending: Ending
    requested: int = 0
    """How many measured requests were planned. 0 for a soak."""
    fabric: str = "tcp"
    references: dict[str, str] = field(default_factory=dict)
    """By a check's number, the cell whose answer it must equal."""
    hosts: int = 1
    """How many hosts the layout spans."""
    waived: list[str] = field(default_factory=list)
    settings_key: str = ""
    software_key: str = ""
    """A resumed run keeps the attempt only while both keys hold."""
    faults: list[dict[str, Any]] = field(default_factory=list)
    """Those that were injected."""
    stalls: list[dict[str, Any]] = field(default_factory=list)
    """`{request, seconds, stacks}` of each long silence, where `stacks` is a file in the attempt's folder or None."""
    notes: list[str] = field(default_factory=list)
    """What happened that is no failure, but that a reader of the result should know."""
    startup_bytes: dict[str, int] = field(default_factory=dict)
    """By node, how much of serve.log was written before the load."""
    progress: dict[str, Any] = field(default_factory=dict)
    """The load generator's last report."""
    missing: list[str] = field(default_factory=list)
    """Why some evidence could not be collected."""
    seconds: dict[str, float] = field(default_factory=dict)

    def write(self, folder: Path) -> None:
        write_json(folder / _FILE, {"format": FORMAT, **asdict(self)})

    @classmethod
    def read(cls, folder: Path) -> "Evidence | None":
        data = read_json(folder / _FILE)
        if not isinstance(data, dict):
            return None
        del data["format"]
        data["ending"] = Ending(**data["ending"])
        return cls(**data)
