"""Which models a cell needs from the Hub."""

import re
from dataclasses import dataclass

from orchestrator.plan.cells import Cell


@dataclass(frozen=True)
class HubModel:
    repo: str
    revision: str | None = None
    weights: bool = True


def hub_models(cell: Cell) -> list[HubModel]:
    settings, flags = cell.settings, cell.settings.serve
    if not settings.fetches_model:
        return []
    draft = flags.get("speculative-config")
    draft = draft if isinstance(draft, dict) else {}
    wanted = [
        (settings.model, flags.get("revision"), flags.get("load-format") != "dummy"),
        (flags.get("tokenizer"), flags.get("tokenizer-revision"), False),
        (settings.bench.flags.get("tokenizer"), None, False),
        (draft.get("model"), draft.get("revision"), True),
    ]
    return [
        HubModel(name, None if revision is None else str(revision), weights)
        for name, revision, weights in wanted
        if isinstance(name, str) and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name)
    ]
