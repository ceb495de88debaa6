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
    if not cell.fetches_model or cell.skip_reason:
        return []
    wanted = [
        HubModel(one.name, one.revision, one.weights) for role in cell.workers.values() for one in role.needs.models
    ]
    if isinstance(tokenizer := cell.settings.bench.flags.get("tokenizer"), str):
        wanted.append(HubModel(tokenizer, None, False))
    return [one for one in dict.fromkeys(wanted) if re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", one.repo)]
