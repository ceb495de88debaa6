"""The life of one server on a cluster. The matrix, the searches, `up` and the Python API all use it."""

import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from orchestrator import interrupt
from orchestrator.cluster import deploy, ray
from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.node import Node
from orchestrator.errors import BedError
from orchestrator.hosts.shell import CHUNK
from orchestrator.hosts.supervisor import Response
from orchestrator.node.protocol import ServerRecord
from orchestrator.plan.cells import Cell
from orchestrator.plan.commands import plan_server
from orchestrator.plan.deployment import Deployment
from orchestrator.plan.secrets import secret_env, secret_values
from orchestrator.plan.sites import preferred_ports
from orchestrator.secrets import all_spellings, hide_data, hide_env
from orchestrator.serving.capture import capture, fold_stacks, killed_for_memory, name_kernels
from orchestrator.serving.liveness.activity import ActivityTracker
from orchestrator.serving.liveness.startup import stuck_start
from orchestrator.serving.logs import LogCopier
from orchestrator.serving.monitor import Monitor, OutOfTimeError
from orchestrator.serving.unrunnable import ending_of
from orchestrator.store.files import write_json
from orchestrator.store.records import FORMAT, Commands, Ending, Evidence

_HEALTH_TRIES = 3
_HEALTH_LIMIT = 10.0


def record_refusal(folder: Path, error: BedError) -> None:
    """Write the evidence of an attempt that got no cluster."""
    Evidence(phase="start", ending=Ending(kind="bed", detail=str(error))).write(folder)


class Server:
    """Each attempt calls `begin`, and then `watch` with `start` and whatever it does to the ready server.

    A later server on the same cluster is given the `previous` one, which has been stopped.
    With `keep`, a server that fails stays as it is, for the user to look into.
    """

    cell: Cell
    folder: Path
    evidence: Evidence

    def __init__(
        self,
        cluster: Cluster,
        secrets: Iterable[str] = (),
        deadline: float | None = None,
        previous: "Server | None" = None,
        keep: bool = False,
    ) -> None:
        self.cluster = cluster
        self.record = cluster.handover.get("server")
        """This is None until the server has been launched."""
        self.owned = self.record is None
        """A server that `up` started is not ours to stop."""
        self.broken = False
        """Whether the cluster can no longer be trusted with a cell."""
        self.logs: LogCopier = previous.logs if previous else LogCopier(cluster)
        self.activity = ActivityTracker()
        self._secrets, self._deadline, self._keep = set(secrets), deadline, keep
        self._gpus_to_await: int = previous._gpus_to_await if previous else 0
        self._plan: Deployment | None = None
        self._startup_logs: dict[Path, int] = {}
        self._last_line = ""
        self._began = time.monotonic()

    def begin(self, cell: Cell, folder: Path, waived: Iterable[str] = (), keys: tuple[str, str] = ("", "")) -> None:
        """Begin an attempt at the cell, whose evidence goes to `folder`. `keys` are of its settings and software."""
        self.cell, self.folder, self._began = cell, folder, time.monotonic()
        self._secrets |= secret_values(cell)
        self.evidence = Evidence(
            phase="start",
            ending=Ending(kind="interrupted", detail="interrupted"),
            requested=0 if cell.settings.bench.duration else cell.settings.bench.num_prompts,
            fabric=cell.topology.fabric,
            references=cell.references,
            hosts=len({node.host for node in list(self.cluster.nodes.values())[: cell.layout.nodes]}),
            waived=sorted({*cell.topology.waive, *waived}),
            settings_key=keys[0],
            software_key=keys[1],
        )

    def hide(self, value: object) -> Any:
        """Return a copy of plain data without any secret."""
        return hide_data(value, known=all_spellings(self._secrets))

    def start(self, label: str, on_launch: Callable[[], object] = list) -> Ending | None:
        """Launch the server unless it runs already. Return None once it is ready, or else why it never will be."""
        began = time.monotonic()
        self.logs.begin(self.folder)
        if self.record:
            self._copy_startup_logs()
            self._write_commands()
            self.logs.follow(self.record, self._note_output)
        else:
            self._launch()
            on_launch()
            ending = self._await_ready(label)
            self.evidence.seconds["startup"] = round(time.monotonic() - began, 3)
            if ending:
                return ending
        if not self._startup_logs:
            self.logs.collect()
            self._startup_logs = {path: path.stat().st_size for path in self.folder.glob("nodes/*/serve.log")}
        self.evidence.phase = "bench"
        self.evidence.startup_bytes = dict.fromkeys(self.cluster.nodes, 0)
        self.evidence.startup_bytes |= {path.parent.name: size for path, size in self._startup_logs.items()}
        return None

    def _launch(self) -> None:
        cluster, cell, settings = self.cluster, self.cell, self.cell.settings
        if self._gpus_to_await:
            ray.await_ready(cluster, self._gpus_to_await)

        def reserve(node: Node) -> None:
            ports = preferred_ports(cell.topology, node.name)
            listens = node is cluster.head or settings.engine == "custom"
            fixed = [int(settings.serve["port"])] if listens and settings.serve.get("port") else []
            cluster.reserve_ports(node, {name: at for name, at in ports.items() if not name.startswith("ray")}, fixed)

        cluster.each(reserve)
        plan = self._write_commands()
        plan = deploy.configure(cluster, plan, secret_env(cell.topology, cell), secret_values(cell))
        served = settings.serve.get("served-model-name")
        served = served[0] if isinstance(served, list) and served else served
        self.record = ServerRecord(
            key=cell.server_key,
            log=f"jobs/{cluster.new_name('serve')}.log",
            host=plan.entry.host,
            port=plan.entry.port,
            model=str(served) if served else settings.model,
            nodes=list(plan.of_role("serve")),
        )
        self.activity = ActivityTracker()
        self.logs.follow(self.record, self._note_output)
        deploy.start_engine(cluster, plan, self.record["log"])

    def _await_ready(self, label: str) -> Ending | None:
        timeouts, began = self.cell.settings.timeouts, time.monotonic()
        limit, monitor = min(timeouts.startup, timeouts.cell or timeouts.startup), self.monitor(timeouts.startup_stall)
        while True:
            snapshot, waited = monitor.look(), time.monotonic() - began
            if ready := snapshot.head["jobs"]["serve"]["ready"]:
                snapshot = monitor.look(wait=0, verify=True)  # The other nodes were asked before the head answered.
            if snapshot.exits():
                self.logs.collect(final=True)
                return ending_of(self.cluster, snapshot, self.folder)
            if ready:
                return None
            if reason := stuck_start(self.activity, timeouts):
                return Ending(kind="stall", detail=reason)
            if waited > limit:
                waiting = f", waiting at: {self.activity.blocker}" if self.activity.blocker else ""
                return Ending(kind="timeout", detail=f"/health did not answer within {limit:g} s{waiting}")
            self.cluster.progress.status(f"{label}: starting the server, {waited:.0f} s  {self._last_line}")

    def _note_output(self, data: bytes) -> None:
        self.activity.note_log(data)
        self._last_line = data[-300:].decode(errors="replace").strip().rpartition("\n")[2]

    def _write_commands(self) -> Deployment:
        plan = self._plan = self._plan or plan_server(self.cell, self.cluster.sites)
        nodes = [
            {
                "name": one.name,
                "env": hide_env(one.env),
                **{role: plan.argv(one.name, role) for role in ("ray", "serve")},
            }
            for one in plan.nodes
        ]
        write_json(self.folder / Commands.FILE, self.hide({"format": FORMAT, "nodes": nodes}))
        return plan

    def _copy_startup_logs(self) -> None:
        """Begin each of the attempt's serve.log files with the server's start-up."""
        for path, size in self._startup_logs.items():
            target = self.folder.joinpath(*path.parts[-3:])
            target.parent.mkdir(parents=True, exist_ok=True)
            with path.open("rb") as source, target.open("wb") as copy:
                for offset in range(0, size, CHUNK):
                    copy.write(source.read(min(CHUNK, size - offset)))

    def monitor(self, stall: float | None = None) -> Monitor:
        return Monitor(self.cluster, self.logs, self.activity, self._deadline, stall)

    def get(self, path: str, limit: float) -> Response:
        """Send a request from the head."""
        assert self.record
        return self.cluster.head.supervisor.get(self.record["host"], self.record["port"], path, limit)

    def death(self) -> Ending | None:
        """Return how an idle server has died, if it has. `/health` is asked, since a server can outlive its engine."""
        monitor = self.monitor()
        for _ in range(_HEALTH_TRIES):
            status = self.get("/health", _HEALTH_LIMIT).status
            if exits := monitor.look(wait=0 if status == 200 else 1, verify=True).exits():
                return Ending(kind="exit", exits=exits)
            if status == 200:
                return None
        return Ending(kind="unhealthy", detail=f"/health answered {status}" if status else "/health did not answer")

    def watch(self, work: Callable[[], Ending | None], logged_fault: Callable[[], bool] = bool) -> Ending | None:
        """Do the work, and unless it returns None, conclude the attempt: capture a failure and write the evidence.

        The evidence is also written after an interrupt, or when the test bed fails. `logged_fault` says whether
        the logs of a load that ended well show a failure.
        """
        evidence, collected, goes_on = self.evidence, False, False
        try:
            if not (ending := work()):
                goes_on = True
                return None
            evidence.ending = ending
            if ending.kind == "finished" and not evidence.progress.get("failed"):
                self._collect()
                collected = not logged_fault()
            # A node that cannot be asked may be why the engine failed, so the engine is then not blamed.
            if not collected and (problems := self.capture()):
                raise BedError(problems)
        except OutOfTimeError:
            evidence.ending = Ending(kind="interrupted", detail="the time budget ran out")
        except BedError as error:
            self.broken, since = True, time.monotonic() - self._began
            evidence.ending = killed_for_memory(self.cluster, since) or Ending(kind="bed", detail=str(error))
        finally:
            if not goes_on:
                with interrupt.shielded():
                    if not collected:
                        self._collect()
                        self._name_kernels()
                    evidence.seconds["total"] = round(time.monotonic() - self._began, 3)
                    evidence.write(self.folder)
        return evidence.ending

    def capture(self) -> list[str]:
        """Capture every node, and return the problems."""
        limit = self.cell.settings.timeouts.capture
        return capture(self.cluster, self.logs, self.record, self.folder, limit, self.evidence.ending.hung)

    def _name_kernels(self) -> None:
        """This comes after the logs are collected, because the errors that a core dump brings on are not the cause."""
        if self.cell.topology.gpus and not self.broken and (ending := self.evidence.ending).kind != "interrupted":
            ask = ending.hung and self.owned and not self._keep
            name_kernels(self.cluster, self.logs, self.folder, self.cell.settings.timeouts.capture, ask)

    def _collect(self) -> None:
        evidence, head = self.evidence, self.cluster.head
        if interrupt.requested():
            for node in self.cluster.nodes.values():
                node.link.patience = min(node.link.patience, 5)
        if "bench" in evidence.seconds:
            try:
                head.supervisor.stop(["bench"], grace=10)  # The load generator then records its open requests.
                wanted = [f"{self.logs.on_node}/bench/{name}" for name in ("bench.json", "checks.json")]
                for path, document in head.supervisor.poll(documents=wanted)["documents"].items():
                    write_json(self.folder / path.rpartition("/")[2], document)
            except BedError as error:
                evidence.missing += error.problems
        evidence.missing += self.logs.collect(final=evidence.ending.kind != "finished")
        for name in self.cluster.nodes:
            (self.folder / "nodes" / name).mkdir(parents=True, exist_ok=True)
            (self.folder / "nodes" / name / "serve.log").touch()
        fold_stacks(self.folder)

    def stop(self, failed: bool) -> None:
        """Stop the server, and keep its last words in the folder of the last attempt that used it.

        After a failure Ray goes too, since its workers belong to the server and may be stuck.
        """
        if not (self.owned and self.record and self._plan):
            return
        names, grace = ["bench", "serve", *["ray"] * failed], self.cell.settings.timeouts.stop
        with interrupt.shielded():
            try:
                self.cluster.each(lambda node: node.supervisor.watch(None))
                self.cluster.each(lambda node: node.supervisor.stop(names, grace))
            finally:
                # What it has printed since the attempt ended is our doing, and must not be read as a cause.
                self.logs.collect(final=True, into=self.folder / "shutdown")
                self.logs.follow(None)
                self.record = None
                for folder, _, _ in os.walk(self.folder / "shutdown", topdown=False):
                    with suppress(OSError):
                        os.rmdir(folder)
        head = self._plan.ray_head
        self._gpus_to_await = head.gpus if head and self.cell.settings.engine == "vllm" and not failed else 0
