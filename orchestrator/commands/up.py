"""`up`: a cluster that stays, with or without a server."""

import shlex
import shutil
import time
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from orchestrator import paths
from orchestrator.cluster.acquire import acquire
from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.deploy import configure
from orchestrator.cluster.find import FoundCluster, find_clusters, left_by_up
from orchestrator.cluster.lease import check_usable, handover_of, loaded_by, outdated
from orchestrator.cluster.prepared import Gate, Prepared
from orchestrator.cluster.start import Request
from orchestrator.errors import BedError, EngineError, InputError, NotBuiltError
from orchestrator.hosts import private
from orchestrator.hosts.pool import Pool
from orchestrator.imaging.software import check
from orchestrator.node.protocol import Handover
from orchestrator.plan.cells import Cell, cluster_description, server_description
from orchestrator.plan.commands import plan_cluster
from orchestrator.plan.secrets import secret_env
from orchestrator.progress import Progress
from orchestrator.providers import provider_for
from orchestrator.providers.base import Provider
from orchestrator.serving.server import Server
from orchestrator.spec.topology import Topology


@dataclass(frozen=True)
class UpResult:
    changed: bool
    handover: Handover


def saved_logs_folder(topology: str, cluster: str) -> Path:
    return paths.home() / "logs" / f"{time.strftime('%Y%m%d-%H%M%S')}-{topology}-{cluster}"


def up(pool: Pool, topology: Topology, cell: Cell | None, wait: bool, gate: Gate, progress: Progress) -> UpResult:
    secrets, cells = secret_env(topology, cell), [cell] if cell else []
    check(topology, progress)
    provider = provider_for(pool, topology, hardware=True)
    facts = provider.survey().unwrap()
    if found := left_by_up(find_clusters(provider, topology)):
        if found.hellos:
            _refuse_changes(topology, cell, found)
        check_usable(found, topology.name)
        if found.handover and (cell is None or found.handover["server"]):
            _refuse_stale(found, topology, cell, provider, progress)
            return UpResult(False, found.handover)
    else:
        gate.before_start(facts)
    prepared = Prepared(provider, provider.install(topology, cells, progress), progress, gate)
    if found and not found.offers(topology, prepared.software):
        raise InputError(
            f"{topology.name} is already up, with other code or without the model's folder. Run `down`, then `up`."
        )
    request, problems, logs = Request(prepared, topology, cells, "up", wait), list[str](), None
    request = request if found else replace(request, reuse="nothing")
    try:
        with acquire(request, progress, problems, lambda _: nullcontext(logs and logs / "hosts")) as cluster:
            if cluster.handover.get("server"):
                raise InputError(f"{topology.name} began to serve while this command waited. Run `status`.")
            logs = saved_logs_folder(topology.name, cluster.id)
            if not cell:
                configure(cluster, plan_cluster(topology, cluster.sites), secrets)
            handover = _serve(cluster, cell, prepared, logs) if cell else handover_of(cluster, None)
            cluster.leave_up(handover)
    except BaseException:
        for problem in problems:
            progress.say(f"clean-up: {problem}")
        if logs:
            private.close_to_others(logs)
            progress.say(f"The logs are in {logs}")
        raise
    shutil.rmtree(logs, ignore_errors=True)  # The nodes have all of it.
    return UpResult(True, handover)


def _serve(cluster: Cluster, cell: Cell, prepared: Prepared, logs: Path) -> Handover:
    loaded, server = loaded_by(prepared, cell, cluster.nodes), Server(cluster)
    private.make_folder(logs)
    server.begin(cell, logs)
    if not (ending := server.watch(lambda: server.start(cell.topology.name))):
        return handover_of(cluster, server.record) | loaded | Handover(serving=server_description(cell))
    if ending.kind == "bed":
        raise BedError(server.hide(ending.detail))
    from orchestrator.run.repro import judge_alone  # It is slow to load, and a start that succeeds has no use for it.

    verdict = judge_alone(server, prepared.software)
    lines = [f"The server did not start: {verdict.reason}", *filter(None, [verdict.root_cause, *verdict.advice])]
    if verdict.outcome == "inconclusive":
        raise BedError(lines)
    raise EngineError([*lines, f"For a bug report: orchestrator report {shlex.quote(str(logs))}"])


def _refuse_changes(topology: Topology, cell: Cell | None, found: FoundCluster) -> None:
    described, handover = found.record["description"], found.handover
    wanted = cluster_description(topology)
    if cell is None and handover.get("server"):  # The playbook that is being served chose these.
        wanted |= {key: described.get(key) for key in ("image", "mounts", "engine")}
    changes = list(_differences(described, wanted))
    if cell and handover.get("server"):
        changes += _differences(handover["serving"], server_description(cell))
    elif handover and not handover["server"] and cell is None:
        changes += _differences({"launcher": handover["launcher"]}, {"launcher": topology.launcher})
    _refuse(topology, changes)


def _refuse_stale(
    found: FoundCluster, topology: Topology, cell: Cell | None, provider: Provider, progress: Progress
) -> None:
    """Refuse if the patches, checkouts, scripts or models have changed, though the files that name them have not."""
    image = cluster_description(topology)["image"]
    if cell is None and (image is None or image != found.record["description"]["image"]):
        return
    try:
        software = provider.install(topology, [cell] if cell else [], progress, build=False)
    except NotBuiltError:
        software = None
    if software is None or software.key != found.record["software"]:
        _refuse(topology, ["image: its patches, its source or its content changed after the start"])
    elif cell:
        stale = outdated(found, Prepared(provider, software, progress), cell)
        _refuse(topology, [f"{name}: changed after the start" for name in stale])


def _refuse(topology: Topology, changes: list[str]) -> None:
    if changes:
        lines = "".join(f"\n  {change}" for change in dict.fromkeys(changes))
        raise InputError(f"{topology.name} is already up, and differs from the files:{lines}\nRun `down`, then `up`.")


def _differences(running: Any, wanted: Any, key: str = "") -> Iterator[str]:
    if isinstance(running, dict) and isinstance(wanted, dict):
        for name in {**running, **wanted}:
            yield from _differences(running.get(name), wanted.get(name), f"{key}.{name}".lstrip("."))
    elif running != wanted:
        yield f"{key}: {_brief(running)} is running, the file has {_brief(wanted)}"


def _brief(value: Any) -> str:
    if isinstance(value, dict):
        return str({key: item for key, item in value.items() if item})
    return "nothing" if value is None else str(value)
