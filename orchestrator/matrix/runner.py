"""Run attempts on clusters: get a cluster, use it while it is sound, let it go."""

import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from orchestrator import interrupt
from orchestrator.cluster.borrow import let_go, make_memo
from orchestrator.errors import BedError
from orchestrator.hosts.facts import describe_host
from orchestrator.hosts.pool import Pool
from orchestrator.imaging.software import Software
from orchestrator.matrix.keep import Keeper
from orchestrator.matrix.options import Options
from orchestrator.matrix.prepare import Prepared, prepare
from orchestrator.matrix.results import Results
from orchestrator.matrix.resume import remove_leftovers
from orchestrator.matrix.session import Session
from orchestrator.matrix.withhold import EvidenceGuard, has_own_prompts
from orchestrator.plan.cells import Cell
from orchestrator.progress import Progress
from orchestrator.spec.playbook import Playbook
from orchestrator.store.evidence import Ending, Evidence
from orchestrator.store.run import RunFolder
from orchestrator.verdict.judge import Verdict

_MAX_FAULTS = 2


@dataclass
class Runner:
    run: RunFolder
    results: Results
    options: Options
    progress: Progress
    began: float = field(default_factory=time.monotonic)
    _guards: dict[Session, EvidenceGuard] = field(default_factory=dict)

    @cached_property
    def keeper(self) -> Keeper:
        return Keeper(self.run)

    @property
    def deadline(self) -> float | None:
        return self.options.budget and self.began + self.options.budget

    def should_stop(self) -> bool:
        if self.deadline and time.monotonic() >= self.deadline:
            self.results.stop("the time budget ran out")
        return self.results.stopped is not None

    def prepare(self, pool: Pool, playbook: Playbook, cells: list[Cell]) -> Prepared:
        """For the cells of one cluster."""
        topology, run, progress = cells[0].topology, self.run, self.progress
        hosts = pool.reach(topology, hardware=True).unwrap()
        run.has_own_prompts |= any(map(has_own_prompts, cells))
        if run.resumed:
            remove_leftovers(run, hosts, cells[0].settings.timeouts.stop, progress)
        prepared = prepare(hosts, playbook, cells, self.options.waived, progress)
        machines = {name: describe_host(host.facts) for name, host in hosts.items()}
        locked = {"topology": topology.name, "nodes": machines, **prepared.software.lock}
        run.lock["clusters"][cells[0].cluster_key] = locked
        run.write("lock.json", run.lock)
        return prepared

    def work(self, take: Callable[[], list[Cell]], prepared: Prepared) -> None:
        """Run each batch of attempts from `take`. If the test bed fails under one, the next gets a new cluster."""
        pending, faults = take(), 0
        while pending and not self.should_stop():
            try:
                if faults >= _MAX_FAULTS:
                    raise BedError(f"not run, because the test bed failed under {faults} cells in a row")
                session = self.open(pending, prepared)
            except BedError as error:
                self.give_up(pending, error)
                return
            grace, attempts = pending[0].settings.timeouts.stop, 0
            try:
                while pending and not session.broken and not self.should_stop():
                    attempts += 1
                    self._next(session, pending, prepared.software)
                    pending = pending or take()
            except BedError as error:
                self.results.problems += error.problems
                if session.lent:
                    return
            finally:
                self.close(session, grace)
            faults = 1 + (faults if attempts == 1 else 0)

    def give_up(self, pending: list[Cell], error: BedError) -> None:
        self.progress.say(str(error))
        for cell in pending:
            folder = self.run.new_attempt(cell.id)
            Evidence("start", Ending("bed", str(error))).write(folder)
            self.results.record(cell, folder)

    def open(self, cells: list[Cell], prepared: Prepared, restarts: bool = False) -> Session:
        """With `restarts`, a server that `up` started will not do, since it is not ours to stop."""
        restarts = restarts or any(cell.settings.faults for cell in cells)
        cluster = prepared.take_cluster(cells, self.options.wait, self.run.id, restarts)
        return Session(cluster, self.run, self.results.rules, self.options.waived, self.deadline)

    def close(self, session: Session, grace: float) -> None:
        with interrupt.shielded():
            self.progress.status("cleaning up")
            problems = self._let_go(session, grace)
            self.results.problems += problems
            self.run.event("cluster_stopped", cluster=session.cluster.holder.id, problems=problems)
            if guard := self._guards.pop(session, None):
                guard.close()

    def _let_go(self, session: Session, grace: float) -> list[str]:
        cluster = session.cluster
        if session.kept_after:
            try:
                cluster.release(make_memo(cluster, session.watcher.server, None) | {"failed": session.kept_after})
            except BedError as error:
                return error.problems
            self.progress.say(f"{cluster.topology.name} stays up as it failed. Use `exec` and `logs`, then `down`.")
            return []
        with self.run.recovering(cluster.holder.id) as folder:
            return let_go(cluster, grace, folder, session.watcher.incomplete)

    def attempt(self, session: Session, cell: Cell, software: Software) -> tuple[Path, Evidence, Verdict]:
        folder = self.run.new_attempt(cell.id)
        self.run.event("cell_started", cell=cell.id, attempt=int(folder.name), cluster=session.cluster.holder.id)
        guard = self._guards.setdefault(session, EvidenceGuard(self.run, self.results.rules))
        originals = guard.folder_for(cell, folder, same_server=session.watcher.server is not None)
        try:
            evidence = session.attempt(cell, originals, *self.results.keys[cell.id])
        finally:
            with interrupt.shielded():
                guard.publish()
                verdict = self._record(cell, folder)
        if verdict.outcome not in ("pass", "inconclusive"):
            references = [self.results.cells[other] for other in cell.references.values()]
            self.keeper.keep(session.watcher, cell, references, session.benched[:-1], software)
            guard.publish()
        return folder, evidence, verdict

    def _next(self, session: Session, pending: list[Cell], software: Software) -> None:
        cell = pending.pop(0)
        folder, evidence, verdict = self.attempt(session, cell, software)
        failed = verdict.outcome != "pass"
        if self.options.fail_fast and self.results.falls_short(cell):
            self.results.stop(f"--fail-fast stopped the run at {cell.id}")
        if session.broken or evidence.ending.kind == "interrupted":
            return
        if failed and self.options.keep and (evidence.ending.kind != "finished" or not cell.references):
            self.results.kept = session.kept_after = cell.id
            self.results.stop(f"--keep stopped the run at {cell.id}")
            return
        if evidence.phase == "start":
            self._share_start_failure(cell, folder, evidence, pending)
        if failed or cell.settings.faults or not pending or pending[0].server_key != cell.server_key:
            if session.lent and pending and evidence.ending.kind != "finished":
                raise BedError(f"{cell.topology.name}: the server that `up` started has failed. Run `down`.")
            session.stop_server(cell, failed=failed or bool(cell.settings.faults))

    def _share_start_failure(self, cell: Cell, folder: Path, evidence: Evidence, pending: list[Cell]) -> None:
        """Cells that differ only in their bench would wait as long for the same failure. Repeats are really run."""
        same = (cell.server_key, cell.settings.timeouts, 1)
        for other in [one for one in pending if (one.server_key, one.settings.timeouts, one.settings.repeats) == same]:
            pending.remove(other)
            copy = self.run.new_attempt(other.id)
            shutil.copytree(folder, copy, dirs_exist_ok=True, ignore=shutil.ignore_patterns("evidence.json"))
            replace(evidence, settings_key=self.results.keys[other.id][0]).write(copy)
            self._record(other, copy)

    def _record(self, cell: Cell, folder: Path) -> Verdict:
        verdict = self.results.record(cell, folder)
        repeat = f" ({self.results.tried(cell)} of {cell.settings.repeats})" if cell.settings.repeats > 1 else ""
        self.progress.say(
            self.run.hide(f"{cell.id}{repeat}: {': '.join(filter(None, [verdict.outcome, verdict.reason]))}")
        )
        return verdict
