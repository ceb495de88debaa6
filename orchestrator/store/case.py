"""What a failed attempt keeps in `repro/`, so that it can be reported from its folder alone."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from orchestrator.errors import InputError
from orchestrator.store.files import read_json

FORMAT = 1
FOLDER = "repro"
SENT = "sent.jsonl"
"""The requests, as the load generator planned to send them."""


@dataclass(frozen=True)
class Case:
    playbook: dict[str, Any]
    """The failed cell, with nothing in it that belongs to the user's hosts."""
    before: list[dict[str, Any]]
    """The cells that must run first, as `include` entries: earlier benches on its server, and its references."""
    topology: dict[str, Any]
    lock: dict[str, Any]
    identities: dict[str, list[str]]
    """The names to redact. They never leave the run folder."""
    own_prompts: bool
    """Whether the load came from the user's data."""
    notes: list[str] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT, **asdict(self)}

    @classmethod
    def read(cls, attempt: Path) -> "Case":
        data = read_json(attempt / FOLDER / "case.json")
        if not isinstance(data, dict):
            raise InputError(f"{attempt}: has no {FOLDER}/case.json, since its run was cut short. Run the cell again.")
        if (version := data.pop("format")) != FORMAT:
            raise InputError(
                f"{attempt}: has format {version}, which is newer than this release. Upgrade orchestrator."
            )
        return cls(**data)
