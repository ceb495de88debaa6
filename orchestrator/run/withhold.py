"""Keep private prompts and secrets out of the run folder, which CI uploads even if the controller is killed.

An attempt that may meet private prompts writes its evidence into the user's home,
and the run folder gets a filtered copy.
"""

from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.plan.cells import Cell
from orchestrator.secrets import secrets_in
from orchestrator.store.mask import Masker
from orchestrator.store.originals import new_originals
from orchestrator.store.publish import Publication
from orchestrator.store.records import REPRO
from orchestrator.store.run import RunFolder
from orchestrator.store.sensitive.quotes import Quotes
from orchestrator.store.sent import is_shareable_recording
from orchestrator.verdict.logs import Rules


def has_own_prompts(cell: Cell) -> bool:
    """Return whether the cell's load comes from the user's data set or from a tool's own data."""
    bench = cell.settings.bench
    if bench.dataset and bench.dataset_name == "recorded":
        return not is_shareable_recording(bench.dataset.path)
    return bool(bench.has_own_data or bench.command or bench.flags)


@dataclass
class EvidenceGuard:
    """One for the attempts on one cluster, since a server may quote a prompt during a later cell."""

    run: RunFolder
    rules: Rules
    _quotes: Quotes | None = None
    _has_secrets: bool = False
    _masker: Masker | None = None
    _publications: list[Publication] = field(default_factory=list)

    def folder_for(self, cell: Cell, public: Path, same_server: bool) -> Path:
        """Return where the attempt whose folder is `public` must write its evidence."""
        self.publish()
        if not same_server:
            self.close()
        self._masker = Masker(public)
        if (own := has_own_prompts(cell)) and not self._quotes:
            self._quotes = Quotes(self.rules.match)
        # A node masks the secrets of the cell that started its server, and a later bench may bring others.
        self._has_secrets |= bool(secrets_in(cell.values["bench"]))
        if not (self._quotes or self._has_secrets):
            return public
        self._publications.append(Publication(new_originals(public), public, self.run.secrets, self._quotes, own))
        return self._publications[-1].originals

    def publish(self) -> None:
        """Bring the run folder up to date with the latest attempt's originals, and mask what secrets it shows."""
        for latest in self._publications[-1:]:
            latest.update()
        if self._masker:
            self._masker.update()

    def close(self) -> None:
        """Forget a server that has ended. The originals stay where a report or the user may need them."""
        self.publish()
        for one in self._publications:
            if not (one.withheld or (one.public / REPRO).is_dir()):
                one.discard_originals()
        self._quotes, self._has_secrets, self._publications = None, False, []
