"""Run a cell, once more. Every search is a sequence of these.

A resumed search starts again from its beginning, and is given the attempts on disk in their order until they run out.
"""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from orchestrator.errors import BedError, BuildError
from orchestrator.hosts.pool import Pool
from orchestrator.matrix.prepare import Prepared
from orchestrator.matrix.resume import finished_attempts, settings_key, software_keys
from orchestrator.matrix.runner import Runner
from orchestrator.matrix.session import Session
from orchestrator.plan.cells import Cell, digest
from orchestrator.plan.models import hub_models
from orchestrator.spec.playbook import Playbook
from orchestrator.store.evidence import Evidence
from orchestrator.store.files import read_json
from orchestrator.verdict.judge import Verdict

_UNBUILT = "unbuilt.json"


class OutOfBudgetError(Exception):
    pass


@dataclass(frozen=True)
class Trial:
    cell: Cell
    folder: Path
    verdict: Verdict
    fresh: bool
    """Whether its server was started for it."""

    @property
    def passed(self) -> bool:
        return self.verdict.outcome == "pass"

    def to_json(self) -> dict[str, Any]:
        keys = ("outcome", "category", "root_cause", "signature")
        return {"cell": self.cell.id, **{key: getattr(self.verdict, key) for key in keys}}

    def fails_like(self, other: "Trial") -> bool:
        return not self.passed and self.verdict.signature == other.verdict.signature

    @property
    def sent(self) -> int:
        """How many measured requests had been sent when it ended."""
        return int(self.verdict.metrics.get("completed", 0) + self.verdict.metrics.get("failed", 0))

    @property
    def cause(self) -> str:
        return " ".join(f"{self.verdict.outcome}: {self.verdict.root_cause or self.verdict.reason}".split())


class Trials:
    def __init__(self, pool: Pool, playbook: Playbook, cells: list[Cell], runner: Runner) -> None:
        self.playbook = playbook
        self.runner = runner
        self.history: list[Trial] = []
        self._pool = pool
        self._planned = {cell.id: cell for cell in cells}
        self._prepared: dict[str, Prepared] = {}
        self._given: Counter[str] = Counter()
        self._session: Session | None = None
        self._last: Cell | None = None
        """The cell that the session ran last."""

    def say(self, text: str) -> None:
        self.runner.progress.say(self.runner.run.hide(text))

    def prepare(self, cell: Cell) -> Prepared:
        """Build the cell's image. One that failed to build is not built again in this folder."""
        key, run = digest([cell.cluster_key, cell.settings.model, hub_models(cell)]), self.runner.run
        if key not in self._prepared:
            unbuilt = (read_json(run.path / _UNBUILT) or {}).get("images", {})
            if cell.cluster_key in unbuilt:
                raise BuildError([*unbuilt[cell.cluster_key], f"Delete {run.path / _UNBUILT} to build it again."])
            self._check_budget()
            self.close()  # A build must not compete with a server, nor the checks find its GPUs busy.
            try:
                self._prepared[key] = self.runner.prepare(self._pool, self.playbook, [cell])
            except BuildError as error:
                run.write(_UNBUILT, {"format": 1, "images": unbuilt | {cell.cluster_key: error.problems}})
                raise
        return self._prepared[key]

    def run(self, cell: Cell, fresh: bool = True) -> Trial:
        """Unless `fresh`, a server that has just passed with the same settings is used again."""
        for reference in cell.references.values():
            if not self._given[reference]:
                self.run(self._planned[reference])
        cell = replace(cell, settings=cell.settings.model_copy(update={"repeats": 1}), expect=None)
        prepared, results = self.prepare(cell), self.runner.results
        if cell.id not in results.cells:
            earlier = finished_attempts(self.runner.run, cell, results.rules)
            keys = software_keys(self.runner.run, [cell], prepared, {cell.id: earlier}, self.runner.progress)
            results.add(cell, settings_key(cell), keys[cell.id], earlier)
        for tries_left in (2, 1, 0):
            judged = [one for one in results.attempts(cell) if one[1].outcome != "inconclusive"]
            if len(judged) > self._given[cell.id]:
                break
            self._check_budget()
            if not tries_left:
                raise BedError(f"{cell.id}: the test bed failed twice: {results.attempts(cell)[-1][1].reason}")
            self._attempt(cell, prepared, fresh)
        folder, verdict = judged[self._given[cell.id]]
        self._given[cell.id] += 1
        evidence = Evidence.read(folder)
        self.history.append(Trial(cell, folder, verdict, bool(evidence and "startup" in evidence.seconds)))
        return self.history[-1]

    def run_several(self, cell: Cell, count: int, fresh: bool) -> list[Trial]:
        """On one server, up to a failure."""
        runs = [self.run(cell, fresh)]
        while len(runs) < count and runs[-1].passed:
            runs.append(self.run(cell, fresh=False))
        return runs

    @property
    def benches(self) -> int:
        """How many the latest server has had."""
        return next(number for number, trial in enumerate(reversed(self.history), 1) if trial.fresh)

    def _check_budget(self) -> None:
        if self.runner.should_stop():
            raise OutOfBudgetError

    def _attempt(self, cell: Cell, prepared: Prepared, fresh: bool) -> None:
        if self._last and self._last.cluster_key != cell.cluster_key:
            self.close()
        if self._session and self._last and (fresh or self._last.server_key != cell.server_key):
            self._session.stop_server(self._last, failed=False)
        session = self._session = self._session or self.runner.open([cell], prepared, restarts=True)
        self._last = cell
        outcome = self.runner.attempt(session, cell, prepared.software)[2].outcome
        if session.broken or outcome == "inconclusive":
            self.close()
        elif outcome != "pass" or cell.settings.faults:
            session.stop_server(cell, failed=True)

    def close(self) -> None:
        session, last, self._session, self._last = self._session, self._last, None, None
        if session and last:
            self.runner.close(session, last.settings.timeouts.stop)
