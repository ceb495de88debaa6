"""The life of one server for a `with` block: its nodes, its start, its evidence and its end."""

import logging
import threading
import time
from pathlib import Path

from orchestrator.api.diagnosis import Diagnosis, ServerError, diagnose, of_logs
from orchestrator.api.forward import Forward
from orchestrator.api.unbroken import unbroken
from orchestrator.cluster.borrow import let_go, server_of
from orchestrator.cluster.capture import capture, killed_for_memory
from orchestrator.cluster.node import Node
from orchestrator.cluster.server import get, secret_env, start_server
from orchestrator.cluster.startup import await_server
from orchestrator.cluster.watch import Watcher
from orchestrator.errors import BedError, OrchestratorError
from orchestrator.hosts.pool import Pool
from orchestrator.imaging.changes import forget_local
from orchestrator.imaging.software import check
from orchestrator.matrix.prepare import prepare
from orchestrator.plan.cells import Cell
from orchestrator.progress import Progress
from orchestrator.spec.playbook import Playbook
from orchestrator.store.evidence import Ending, Evidence
from orchestrator.store.files import write_text
from orchestrator.verdict.logs import Log
from orchestrator.verdict.outcome import describe_exit
from orchestrator.verdict.stacks import fold

_HEALTH_TRIES = 3
_HEALTH_LIMIT = 10.0


class _Logged(Progress):
    def say(self, text: str) -> None:
        logging.getLogger("orchestrator").info("%s", text)


def is_remote(node: Node) -> bool:
    return not node.host.local


class Serving:
    def __init__(self, playbook: Playbook, cell: Cell, folder: Path) -> None:
        self.playbook, self.cell, self.folder = playbook, cell, folder
        self.url = ""
        self.model = ""
        self.kept = False
        """Whether the folder outlasts the cluster's block."""
        self._timeouts = cell.settings.timeouts
        self._watcher: Watcher | None = None
        self._forward: Forward | None = None
        self._ending: Ending | None = None
        self._began = time.monotonic()
        self._lock = threading.RLock()

    @property
    def running(self) -> bool:
        return self._watcher is not None

    def start(self, pool: Pool) -> None:
        """Whatever this raises, `stop` must follow."""
        self._take_nodes(pool)
        watcher = self._watcher
        assert watcher
        watcher.begin(self.folder)
        server = watcher.server = server_of(watcher.cluster.memo) or start_server(watcher.cluster, self.cell)[0]
        if ending := await_server(watcher, self._timeouts, self.playbook.name):
            if ending.kind == "bed":
                raise BedError(ending.detail)
            self._ending = ending
            raise self._failure("did not start")
        host, port = server.host, server.port
        if is_remote(watcher.cluster.head):
            self._forward = Forward(watcher.cluster.head, host, port)
            host, port = "127.0.0.1", self._forward.port
        self.url, self.model = f"http://{f'[{host}]' if ':' in host else host}:{port}", server.model or ""

    def _take_nodes(self, pool: Pool) -> None:
        cell, topology, progress = self.cell, self.cell.topology, _Logged()
        secret_env(topology, cell)  # A missing secret is refused before any host is touched.
        forget_local(topology.image)
        check(topology, progress)
        prepared = prepare(pool.reach(topology, hardware=True).unwrap(), self.playbook, [cell], frozenset(), progress)

        def take() -> None:
            self._watcher = Watcher(prepared.take_cluster([cell]))

        unbroken(take)  # Otherwise a node could come up after clean-up has passed it.

    def check(self) -> None:
        """Raise if the server has died."""
        if self._has_died():
            raise self._failure("died")

    def _failure(self, what: str) -> OrchestratorError:
        assert self._ending
        if problems := self.keep():  # A node that cannot be asked may be why the engine failed.
            return BedError(problems)
        reason = "; ".join(map(describe_exit, self._ending.exits)) or self._ending.detail
        return ServerError(f"{self.playbook.name}: the server {what}: {reason}.", self.diagnose())

    def _has_died(self) -> bool:
        with self._lock:
            if self._watcher and self.url and not self._ending:
                try:
                    self._ending = _death(self._watcher)
                except BedError:
                    self._ending = killed_for_memory(self._watcher.cluster, time.monotonic() - self._began)
                    if not self._ending:
                        raise
            return self._ending is not None

    def keep(self) -> list[str]:
        """Capture every node, and keep the folder. Returns what could not be had."""
        with self._lock:
            if not (watcher := self._watcher) or not watcher.attempt:
                self.kept = self.folder.exists()
                return []
            self.kept, problems = True, []
            try:
                self._has_died()
            except BedError as error:
                problems += error.problems
            for by_node in (capture(watcher, self._timeouts.capture), watcher.collect(final=bool(self._ending))):
                problems += [problem for lines in by_node.values() for problem in lines]
            if folded := fold(self.folder).text():
                write_text(self.folder / "stacks.txt", folded)
            if self._ending and any(ended.get("oom") for ended in self._ending.exits):
                problems = []
            if self._ending and not problems:
                evidence = Evidence("bench" if self.url else "start", self._ending, fabric=self.cell.topology.fabric)
                evidence.write(self.folder)
            return problems

    def log_files(self) -> dict[str, Path]:
        with self._lock:
            if self._watcher:
                self._watcher.collect()
        return {name: self.folder / "nodes" / name / "serve.log" for name in self.cell.topology.nodes}

    def diagnose(self) -> Diagnosis:
        with self._lock:
            if self._has_died() and not Evidence.read(self.folder):
                self.keep()
            if Evidence.read(self.folder):
                return diagnose(self.folder)
            return of_logs([Log(path, str(path), name) for name, path in self.log_files().items() if path.exists()])

    def stop(self) -> list[str]:
        """End all that we started. Returns the problems."""
        with self._lock:
            watcher, self._watcher = self._watcher, None
            if watcher is None:
                return []
            cluster, grace = watcher.cluster, self._timeouts.stop
            try:
                if self._forward:
                    self._forward.close()
                if watcher.attempt:
                    watcher.collect(final=True)
            finally:
                problems = let_go(cluster, grace, None, watcher.incomplete)
                for node in cluster.nodes.values():
                    node.link.close()
            return problems


def _death(watcher: Watcher) -> Ending | None:
    """`/health` is asked too, since a server can outlive its engine."""
    assert watcher.server
    for _ in range(_HEALTH_TRIES):
        status = get(watcher.cluster, watcher.server, "/health", _HEALTH_LIMIT)["status"]
        if exits := watcher.look(wait=0 if status == 200 else 1, verify=True).exits():
            return Ending("exit", exits=exits)
        if status == 200:
            return None
    return Ending("unhealthy", f"/health answered {status}" if status else "/health did not answer")
