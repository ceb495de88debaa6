"""`matrix run`: every cell, on as few clusters and servers as possible."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator import interrupt
from orchestrator.cluster.borrow import borrow, hand_back, make_memo, memo_of
from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.find import find_clusters, standing
from orchestrator.cluster.node import Holder
from orchestrator.cluster.server import secret_env
from orchestrator.cluster.start import Request, start_cluster
from orchestrator.doctor.gate import QuickChecks
from orchestrator.errors import BedError, InputError
from orchestrator.hosts.facts import describe_host
from orchestrator.hosts.pool import Pool
from orchestrator.imaging.software import check, provide
from orchestrator.matrix.results import Results
from orchestrator.matrix.session import Session
from orchestrator.plan.cells import Cell, grouped
from orchestrator.progress import Progress
from orchestrator.spec.model import suggest
from orchestrator.spec.playbook import Playbook
from orchestrator.store.evidence import Ending, Evidence
from orchestrator.store.run import RunFolder
from orchestrator.verdict.judge import Verdict
from orchestrator.verdict.logs import Rules, load_rules

_MAX_FAULTS = 2


@dataclass(frozen=True)
class Options:
    out: Path | None = None
    wait: bool = False
    keep: bool = False
    """Whether to stop at the first failure and leave its cluster up."""
    rules: tuple[Path, ...] = ()
    waived: frozenset[str] = frozenset()


def run_matrix(
    pool: Pool, playbook: Playbook, cells: list[Cell], options: Options, progress: Progress
) -> dict[str, Any]:
    """Returns the summary, also after an interrupt or a fault of the test bed."""
    runnable = [cell for cell in cells if not cell.skip_reason]
    secrets = {value for cell in runnable for value in secret_env(cell.topology, cell).values()}
    rules = load_rules(options.rules)
    _check_categories(playbook, rules)
    # A cell's reference runs before it, so that its verdict is known as soon as it ends.
    runnable.sort(key=lambda cell: bool(cell.references))
    groups = grouped(runnable, lambda cell: cell.cluster_key)
    for group in groups:
        check(group[0].topology, progress)
    run = RunFolder.create(options.out, playbook, secrets)
    runner = _Runner(pool, playbook, run, Results(run, playbook.name, cells, rules), options, progress)
    run.event("run_started", playbook=playbook.name, cells=len(cells))
    progress.say(f"{playbook.name}: {len(runnable)} of {len(cells)} cells to run, into {run.path}")
    try:
        for group in groups:
            servers = grouped(group, lambda cell: cell.server_key)
            runner.run_group([cell for same in servers for cell in same for _ in range(cell.settings.repeats)])
    except KeyboardInterrupt:
        runner.results.interrupted = True
    except OSError as error:
        runner.results.problems.append(f"{error.filename or run.path}: {error.strerror}. Check the disk.")
    except InputError as error:
        if not (run.path / "cells").exists():
            for made in run.path.iterdir():
                shutil.rmtree(made) if made.is_dir() else made.unlink()
            run.path.rmdir()
            raise
        runner.results.problems += error.problems
    with interrupt.shielded():
        summary = runner.results.finish()
        run.event("run_finished", exit_status=summary["exit_status"])
    return summary


def _check_categories(playbook: Playbook, rules: Rules) -> None:
    known = [*rules.categories, "exception", "none"]
    if problems := [
        f"{playbook.document.place('expect', number, 'category')}: there is no category `{expect.category}`. "
        + suggest(expect.category, known)
        for number, (_, expect) in enumerate(playbook.expect)
        if expect.category and expect.category not in known
    ]:
        raise InputError(problems)


@dataclass
class _Runner:
    pool: Pool
    playbook: Playbook
    run: RunFolder
    results: Results
    options: Options
    progress: Progress

    def run_group(self, cells: list[Cell]) -> None:
        """Cells of one cluster. If the test bed fails under a cell, the next one gets a new cluster."""
        pending, faults = list(cells), 0
        while pending and not self.results.kept:
            try:
                if faults >= _MAX_FAULTS:
                    raise BedError(f"not run, because the test bed failed under {faults} cells in a row")
                cluster = self._cluster(pending)
            except BedError as error:
                self.progress.say(str(error))
                for cell in pending:
                    folder = self.run.new_attempt(cell.id)
                    Evidence("start", Ending("bed", str(error))).write(folder)
                    self.results.record(cell, folder)
                return
            before = len(pending)
            session, grace = Session(cluster, self.run, self.options.waived), pending[0].settings.timeouts.stop
            try:
                self._use(session, pending)
            except BedError as error:
                self.results.problems += error.problems
                if session.lent:
                    return
            finally:
                with interrupt.shielded():
                    self.progress.status("cleaning up")
                    problems = self._let_go(session, grace)
                    self.results.problems += problems
                    self.run.event("cluster_stopped", cluster=cluster.holder.id, problems=problems)
            faults = 1 + (faults if before - len(pending) == 1 else 0)

    def _let_go(self, session: Session, grace: float) -> list[str]:
        cluster = session.cluster
        if self.results.kept:
            try:
                cluster.each(lambda node: node.link.call("watch", file=None, gpus=[]))
                cluster.release(make_memo(cluster, session.watcher.server, None) | {"failed": self.results.kept})
                self.progress.say(f"{cluster.topology.name} stays up as it failed. Use `exec` and `logs`, then `down`.")
                return []
            except BedError as error:
                return error.problems
        if cluster.memo:
            return hand_back(cluster, grace)
        return cluster.remove(grace, keep=frozenset(session.watcher.incomplete))

    def _cluster(self, cells: list[Cell]) -> Cluster:
        topology, timeouts = cells[0].topology, cells[0].settings.timeouts
        hosts, holder = self.pool.reach(topology, hardware=True).unwrap(), Holder(timeouts.lease)
        document = self.playbook.topologies[cells[0].settings.topology].document
        gate = QuickChecks(topology, document, self.playbook, cells, self.options.waived, self.progress)
        gate.before_start(hosts)
        software = provide(topology, hosts, cells, secret_env(topology, cells[0]).get("HF_TOKEN"), self.progress)
        machines = {name: describe_host(host.facts) for name, host in hosts.items()}
        self.run.lock["clusters"][cells[0].cluster_key] = {
            "topology": topology.name,
            "nodes": machines,
            **software.lock,
        }
        self.run.write("lock.json", self.run.lock)
        found = standing(find_clusters(hosts, holder))
        serving = memo_of(found).get("server") if found else None
        fits = found and found.offers(topology, software)
        wanted = not serving or all(cell.server_key == serving["key"] and not cell.settings.faults for cell in cells)
        if found and fits and wanted and not memo_of(found).get("failed"):
            self.progress.say(f"using {topology.name}, which is up{' and serving' if serving else ''}")
            cluster = borrow(found, topology, holder, timeouts.link, self.options.wait, self.progress)
        else:
            if found:
                self.progress.say(f"{topology.name} is up with other settings, so this run starts its own nodes")
            request = Request(topology, hosts, software, timeouts, "matrix", self.options.wait, gate)
            cluster = start_cluster(request, self.progress)
        for finding in gate.findings:
            self.run.event("finding", **finding.to_json())
        return cluster

    def _use(self, session: Session, pending: list[Cell]) -> None:
        """Take attempts from `pending` for as long as the cluster is sound."""
        self.run.event("cluster_started", cluster=session.cluster.holder.id, borrowed=bool(session.cluster.memo))
        while pending:
            cell = pending.pop(0)
            folder = self.run.new_attempt(cell.id)
            self.run.event("cell_started", cell=cell.id, attempt=int(folder.name))
            try:
                evidence = session.attempt(cell, folder)
            finally:
                with interrupt.shielded():
                    failed = self._record(cell, folder).outcome != "pass"
            if session.broken:
                return
            if failed and self.options.keep and (evidence.ending.kind != "finished" or not cell.references):
                self.results.kept = cell.id
                return
            if evidence.phase == "start":
                self._share_start_failure(cell, folder, pending)
            if failed or cell.settings.faults or not pending or pending[0].server_key != cell.server_key:
                if session.lent and pending and evidence.ending.kind != "finished":
                    raise BedError(f"{cell.topology.name}: the server that `up` started has failed. Run `down`.")
                session.stop_server(cell, failed=failed or bool(cell.settings.faults))

    def _share_start_failure(self, cell: Cell, folder: Path, pending: list[Cell]) -> None:
        """Cells that differ only in their bench would wait as long for the same failure. Repeats are really run."""
        for other in [one for one in pending if one.server_key == cell.server_key and one.settings.repeats == 1]:
            pending.remove(other)
            self._record(other, shutil.copytree(folder, self.run.new_attempt(other.id), dirs_exist_ok=True))

    def _record(self, cell: Cell, folder: Path) -> Verdict:
        verdict = self.results.record(cell, folder)
        repeat = f" ({folder.name} of {cell.settings.repeats})" if cell.settings.repeats > 1 else ""
        self.progress.say(
            self.run.hide(f"{cell.id}{repeat}: {': '.join(filter(None, [verdict.outcome, verdict.reason]))}")
        )
        return verdict
