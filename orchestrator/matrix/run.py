"""`matrix run`: every cell, on as few clusters and servers as possible."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator import interrupt
from orchestrator.cluster.borrow import borrow, hand_back, memo_of
from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.find import find_clusters, standing
from orchestrator.cluster.node import Holder
from orchestrator.cluster.server import secret_env
from orchestrator.cluster.start import Request, start_cluster
from orchestrator.errors import BedError, InputError
from orchestrator.hosts.pool import Pool
from orchestrator.imaging.software import check, provide
from orchestrator.matrix.results import Results
from orchestrator.matrix.session import Session
from orchestrator.plan.cells import Cell, grouped
from orchestrator.progress import Progress
from orchestrator.spec.playbook import Playbook
from orchestrator.store.evidence import Ending, Evidence
from orchestrator.store.run import RunFolder

_MAX_FAULTS = 2


@dataclass(frozen=True)
class Options:
    out: Path | None = None
    wait: bool = False


def run_matrix(
    pool: Pool, playbook: Playbook, cells: list[Cell], options: Options, progress: Progress
) -> dict[str, Any]:
    """Returns the summary, also after an interrupt or a fault of the test bed."""
    runnable = [cell for cell in cells if not cell.skip_reason]
    secrets = {value for cell in runnable for value in secret_env(cell.topology, cell).values()}
    groups = grouped(runnable, lambda cell: cell.cluster_key)
    for group in groups:
        check(group[0].topology, progress)
    run = RunFolder.create(options.out, playbook, secrets)
    runner = _Runner(pool, run, Results(run, playbook.name, cells), options, progress)
    run.event("run_started", playbook=playbook.name, cells=len(cells))
    progress.say(f"{playbook.name}: {len(runnable)} of {len(cells)} cells to run, into {run.path}")
    try:
        for group in groups:
            runner.run_group([cell for same in grouped(group, lambda cell: cell.server_key) for cell in same])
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


@dataclass
class _Runner:
    pool: Pool
    run: RunFolder
    results: Results
    options: Options
    progress: Progress

    def run_group(self, cells: list[Cell]) -> None:
        """Cells of one cluster. If the test bed fails under a cell, the next one gets a new cluster."""
        pending, faults = list(cells), 0
        while pending:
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
            session, grace = Session(cluster, self.run), pending[0].settings.timeouts.stop
            try:
                self._use(session, pending)
            except BedError as error:
                self.results.problems += error.problems
            finally:
                with interrupt.shielded():
                    self.progress.status("cleaning up")
                    keep = frozenset(session.incomplete)
                    problems = hand_back(cluster, grace) if cluster.memo else cluster.remove(grace, keep=keep)
                    self.results.problems += problems
                    self.run.event("cluster_stopped", cluster=cluster.holder.id, problems=problems)
            faults = 1 + (faults if before - len(pending) == 1 else 0)

    def _cluster(self, cells: list[Cell]) -> Cluster:
        topology, timeouts = cells[0].topology, cells[0].settings.timeouts
        hosts, holder = self.pool.reach(topology).unwrap(), Holder(timeouts.lease)
        software = provide(topology, hosts, cells, secret_env(topology, cells[0]).get("HF_TOKEN"), self.progress)
        self.run.lock["clusters"][cells[0].cluster_key] = {"topology": topology.name, **software.lock}
        self.run.write("lock.json", self.run.lock)
        found = standing(find_clusters(hosts, holder))
        serving = memo_of(found).get("server") if found else None
        fits = found and found.offers(topology, software)
        if found and fits and (not serving or all(cell.server_key == serving["key"] for cell in cells)):
            self.progress.say(f"using {topology.name}, which is up{' and serving' if serving else ''}")
            cluster = borrow(found, topology, holder, timeouts.link, self.options.wait, self.progress)
        else:
            if found:
                self.progress.say(f"{topology.name} is up with other settings, so this run starts its own nodes")
            request = Request(topology, hosts, software, timeouts, "matrix", self.options.wait)
            cluster = start_cluster(request, self.progress)
        return cluster

    def _use(self, session: Session, pending: list[Cell]) -> None:
        """Take cells from `pending` for as long as the cluster is sound."""
        self.run.event("cluster_started", cluster=session.cluster.holder.id, borrowed=bool(session.cluster.memo))
        while pending:
            cell = pending.pop(0)
            folder = self.run.new_attempt(cell.id)
            self.run.event("cell_started", cell=cell.id)
            try:
                evidence = session.attempt(cell, folder)
            finally:
                with interrupt.shielded():
                    row = self._record(cell, folder)
            if evidence.ending.kind == "bed":
                return
            sharers = [other for other in pending if other.server_key == cell.server_key]
            if evidence.phase == "start":  # They would start the same server, and wait as long for the same failure.
                for other in sharers:
                    pending.remove(other)
                    copy = self.run.new_attempt(other.id)
                    self._record(other, shutil.copytree(folder, copy, dirs_exist_ok=True))
            if row["outcome"] != "pass" or not sharers:
                session.stop_server(cell, failed=row["outcome"] != "pass")

    def _record(self, cell: Cell, folder: Path) -> dict[str, Any]:
        row = self.results.record(cell, folder)
        note = ", as expected" if row["outcome"] != "pass" and not row["unmet"] else ""
        self.progress.say(
            self.run.hide(f"{cell.id}: {row['outcome']}{note}{': ' if row['reason'] else ''}{row['reason']}")
        )
        return row
