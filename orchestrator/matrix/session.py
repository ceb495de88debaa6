"""Run cells on one cluster, sharing a server between those that can."""

import os
import shutil
import time
from collections import Counter
from dataclasses import asdict
from pathlib import Path

from orchestrator import interrupt
from orchestrator.cluster import ray
from orchestrator.cluster.borrow import server_of
from orchestrator.cluster.capture import capture, killed_for_memory
from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.server import start_server, stop_server
from orchestrator.cluster.startup import await_server
from orchestrator.cluster.watch import OutOfTimeError, Watcher
from orchestrator.errors import BedError
from orchestrator.hosts.shell import CHUNK
from orchestrator.matrix.bench import finish_bench, run_bench
from orchestrator.matrix.stall import Served, StallRule
from orchestrator.plan.cells import Cell, digest
from orchestrator.plan.commands import NodePlan, plan_server, ray_gpus
from orchestrator.plan.prefix_cache import isolation
from orchestrator.secrets import hide_env
from orchestrator.store.evidence import Ending, Evidence
from orchestrator.store.files import write_json, write_text
from orchestrator.store.run import RunFolder
from orchestrator.verdict.judge import logged_fault
from orchestrator.verdict.logs import Rules
from orchestrator.verdict.stacks import fold

_NOT_RESTARTED = "The server is `up`'s and was not restarted, so its prefix cache may have held the tool's prompts."


class Session:
    def __init__(
        self, cluster: Cluster, run: RunFolder, rules: Rules, waived: frozenset[str], deadline: float | None
    ) -> None:
        self.rules = rules
        self.waived = waived
        self.cluster = cluster
        self.run = run
        self.watcher = Watcher(cluster)
        self.watcher.deadline = deadline
        self.kept_after: str | None = None
        self.watcher.server = server_of(cluster.memo)
        self.lent = self.watcher.server is not None
        """Whether the server is `up`'s, and so not ours to stop."""
        self._plans: list[NodePlan] = []
        self._startup_logs: dict[Path, int] = {}
        self._benches: Counter[str] = Counter()
        self._served: list[Served] = []
        self.benched: list[Cell] = []
        """The cells that this server has had, in order."""
        self._gpus_to_await = 0
        self.broken = False
        """Whether the cluster can no longer be trusted with a cell."""

    def attempt(self, cell: Cell, folder: Path, settings_key: str, software_key: str) -> Evidence:
        """Serve and bench one cell, and write its evidence, also when interrupted or when the test bed fails."""
        bench, began = cell.settings.bench, time.monotonic()
        requested = 0 if bench.duration else bench.num_prompts
        evidence = Evidence(
            "start", Ending("interrupted", "interrupted"), requested, cell.topology.fabric, cell.references
        )
        evidence.settings_key, evidence.software_key = settings_key, software_key
        in_use = list(self.cluster.nodes.values())[: cell.layout.nodes]
        evidence.hosts, evidence.waived = (
            len({node.host for node in in_use}),
            sorted({*cell.topology.waive, *self.waived}),
        )
        collected = False
        try:
            if isolation(cell) == "restart" and self._may_know_prompts():
                if self.lent:
                    evidence.notes.append(_NOT_RESTARTED)
                self.stop_server(cell, failed=False)
            self.watcher.begin(folder)
            evidence.ending = self._serve(cell, evidence) or self._bench(cell, evidence)
            if evidence.ending.kind != "finished" or evidence.progress.get("failed"):
                self._capture(cell, evidence)
            else:
                self._collect(evidence)
                collected = not logged_fault(folder, evidence, self.rules)
                if not collected:
                    self._capture(cell, evidence)
        except OutOfTimeError:
            evidence.ending = Ending("interrupted", "the time budget ran out")
        except BedError as error:
            self.broken = True
            evidence.ending = killed_for_memory(self.cluster, time.monotonic() - began) or Ending("bed", str(error))
        finally:
            with interrupt.shielded():
                if not collected:
                    self._collect(evidence)
                evidence.seconds["total"] = round(time.monotonic() - began, 3)
                evidence.write(folder)
        return evidence

    def _may_know_prompts(self) -> bool:
        return self.lent or (bool(self.watcher.server) and any(isolation(one) != "none" for one in self.benched))

    def _capture(self, cell: Cell, evidence: Evidence) -> None:
        """A node that cannot be asked may be why the engine failed, so the engine is then not blamed."""
        if problems := capture(self.watcher, cell.settings.timeouts.capture):
            raise BedError(problem for lines in problems.values() for problem in lines)

    def _serve(self, cell: Cell, evidence: Evidence) -> Ending | None:
        watcher, began = self.watcher, time.monotonic()
        if watcher.server:
            self._plans = self._plans or plan_server(cell, self.cluster.sites)
            self._copy_startup_logs()
            if self.lent and not self._startup_logs:
                self._note_startup_logs()
            self._write_commands()
            return None
        if self._gpus_to_await:
            ray.await_ready(self.cluster, self._gpus_to_await)
        watcher.server, self._plans = start_server(self.cluster, cell)
        self._benches.clear()
        self._served.clear()
        self.benched.clear()
        self._write_commands()
        self.run.event("server_started", cell=cell.id, server=cell.server_key)
        ending = await_server(watcher, cell.settings.timeouts, cell.id)
        evidence.seconds["startup"] = round(time.monotonic() - began, 3)
        if ending is None:
            self._note_startup_logs()
            self.run.event("server_ready", cell=cell.id, seconds=evidence.seconds["startup"])
            self.cluster.progress.say(f"{cell.id}: the server is up ({evidence.seconds['startup']:.1f} s)")
        return ending

    def _note_startup_logs(self) -> None:
        self.watcher.collect()
        self._startup_logs = {path: path.stat().st_size for path in self.watcher.folder.glob("nodes/*/serve.log")}

    def _write_commands(self) -> None:
        nodes = [asdict(plan) | {"env": hide_env(plan.env)} for plan in self._plans]
        write_json(self.watcher.folder / "commands.json", self.run.hide({"format": 1, "nodes": nodes}))

    def _copy_startup_logs(self) -> None:
        """Each cell's serve.log is the server's start-up followed by that cell's own part."""
        for path, size in self._startup_logs.items():
            target = self.watcher.folder.joinpath(*path.parts[-3:])
            target.parent.mkdir(parents=True, exist_ok=True)
            with path.open("rb") as source, target.open("wb") as copy:
                for offset in range(0, size, CHUNK):
                    copy.write(source.read(min(CHUNK, size - offset)))

    def _bench(self, cell: Cell, evidence: Evidence) -> Ending:
        evidence.phase, began = "bench", time.monotonic()
        # Like benches get like prompts on every server, and no two benches on one server share any.
        bench = digest(cell.values["bench"])
        self._benches[bench] += 1
        warm = self._may_know_prompts()
        evidence.startup_bytes = dict.fromkeys(self.cluster.nodes, 0)
        evidence.startup_bytes |= {path.parent.name: size for path, size in self._startup_logs.items()}
        self.benched.append(cell)
        salt = f"{bench}-{self._benches[bench]}" + (f"-{self.cluster.holder.id}" if self.lent else "")
        try:
            rule = StallRule(cell.settings.bench, cell.settings.timeouts, tuple(self._served))
            ending = run_bench(self.watcher, cell, salt, warm, rule, evidence)
            self._served.append(Served(cell.settings.bench, evidence.progress.get("longest_silence_s", 0)))
            return ending
        finally:
            evidence.seconds["bench"] = round(time.monotonic() - began, 3)

    def _collect(self, evidence: Evidence) -> None:
        if interrupt.requested():
            for node in self.cluster.nodes.values():
                node.link.patience = min(node.link.patience, 5)
        if evidence.phase == "bench":
            try:
                finish_bench(self.watcher)
            except BedError as error:
                evidence.missing += error.problems
        problems = self.watcher.collect(final=evidence.ending.kind != "finished")
        evidence.missing += [problem for lines in problems.values() for problem in lines]
        for name in self.cluster.nodes:
            (self.watcher.folder / "nodes" / name).mkdir(parents=True, exist_ok=True)
            (self.watcher.folder / "nodes" / name / "serve.log").touch()
        if folded := fold(self.watcher.folder).text():
            write_text(self.watcher.folder / "stacks.txt", folded)

    def stop_server(self, cell: Cell, failed: bool) -> None:
        """Stop the server and keep its last words, in the folder of the last cell that used it."""
        if self.lent or self.watcher.server is None:
            return
        with interrupt.shielded():
            # What it prints from here on is our doing, and must not be read as the cause of anything.
            self.watcher.folder /= "shutdown"
            try:
                self.cluster.each(lambda node: node.link.call("watch", file=None, gpus=[]))
                stop_server(self.cluster, cell.settings.timeouts.stop, with_ray=failed)
            finally:
                self.watcher.collect(final=True)
                self.watcher.server = None
                _drop_empty_folders(self.watcher.folder)
        holds_gpus = cell.settings.engine == "vllm" and not failed
        self._gpus_to_await = sum(ray_gpus(plan.ray) for plan in self._plans if plan.ray) if holds_gpus else 0


def _drop_empty_folders(top: Path) -> None:
    for folder, _, _ in os.walk(top, topdown=False):
        if not os.listdir(folder):
            shutil.rmtree(folder)
