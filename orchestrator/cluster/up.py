"""`up`: a cluster that stays, with or without a server."""

import shutil
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator import interrupt, paths
from orchestrator.cluster import ray
from orchestrator.cluster.borrow import (
    borrow,
    check_whole,
    let_go,
    make_memo,
    memo_of,
    outdated,
    served_from,
    server_of,
)
from orchestrator.cluster.capture import capture
from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.contents import read_contents
from orchestrator.cluster.find import Found, find_clusters, standing
from orchestrator.cluster.node import Holder
from orchestrator.cluster.origin import origin_of
from orchestrator.cluster.server import Server, secret_env, start_server
from orchestrator.cluster.start import Gate, Request, start_cluster
from orchestrator.cluster.startup import await_server
from orchestrator.cluster.watch import Watcher
from orchestrator.errors import BedError, EngineError, InputError, NotBuiltError
from orchestrator.hosts import private
from orchestrator.hosts.pool import Host, Pool
from orchestrator.imaging.software import check, locate, provide
from orchestrator.plan.cells import Cell, cluster_description, server_description
from orchestrator.plan.commands import plan_cluster
from orchestrator.progress import Progress
from orchestrator.spec.settings import Timeouts
from orchestrator.spec.topology import Topology
from orchestrator.store.evidence import Evidence


@dataclass(frozen=True)
class Standing:
    changed: bool
    sites: dict[str, Any]
    server: Server | None


def saved_logs_folder(topology: str, cluster: str) -> Path:
    return paths.home() / "logs" / f"{time.strftime('%Y%m%d-%H%M%S')}-{topology}-{cluster}"


def up(pool: Pool, topology: Topology, cell: Cell | None, wait: bool, gate: Gate, progress: Progress) -> Standing:
    secrets = secret_env(topology, cell)
    timeouts = cell.settings.timeouts if cell else Timeouts()
    check(topology, progress)
    hosts, holder = pool.reach(topology, hardware=True).unwrap(), Holder(timeouts.lease, origin_of(topology))
    if found := standing(find_clusters(hosts, topology, holder)):
        memo = memo_of(found)
        _refuse_changes(topology, cell, found.record["description"], memo)
        check_whole(found, topology)
        if memo and (cell is None or memo["server"]):
            _refuse_stale(found, topology, cell, hosts, progress)
            return Standing(False, memo["sites"], server_of(memo))
    else:
        gate.before_start(hosts)
    software = provide(topology, hosts, [cell] if cell else [], secrets.get("HF_TOKEN"), progress)
    if found and not found.offers(topology, software):
        raise InputError(
            f"{topology.name} is already up, with other code or without the model's folder. Run `down`, then `up`."
        )
    files = read_contents(hosts, [cell], software)[cell.id].server if cell else {}
    if found:
        cluster = borrow(found, topology, holder, timeouts.link, wait, progress)
    else:
        cluster = start_cluster(Request(topology, hosts, software, timeouts, "up", wait, gate), progress)
    logs = saved_logs_folder(topology.name, cluster.holder.id)
    try:
        server = None
        if cell is None:
            ray.configure(cluster, plan_cluster(topology, cluster.sites), secrets)
        elif cluster.memo.get("server"):
            raise InputError(f"{topology.name} began to serve while this command waited. Run `status`.")
        else:
            server = _serve(cluster, cell, logs)
        memo = make_memo(cluster, server, cell and server_description(cell)) | served_from(software, files)
        cluster.release(memo)
    except BaseException:
        with interrupt.shielded():
            problems = let_go(cluster, timeouts.stop, logs / "hosts")
            private.close_to_others(logs)
            for line in [*(f"clean-up: {problem}" for problem in problems), f"The logs are in {logs}"]:
                progress.say(line)
        raise
    shutil.rmtree(logs, ignore_errors=True)  # The nodes have all of it.
    return Standing(True, memo["sites"], server)


def _serve(cluster: Cluster, cell: Cell, logs: Path) -> Server:
    watcher = Watcher(cluster)
    private.make_folder(logs)
    watcher.begin(logs)
    watcher.server, _ = start_server(cluster, cell)
    if ending := await_server(watcher, cell.settings.timeouts, cell.topology.name):
        if ending.kind == "bed":
            raise BedError(ending.detail)
        from orchestrator.verdict.judge import judge  # Slow to load, and a start that succeeds has no use for it.

        capture(watcher, cell.settings.timeouts.capture)
        watcher.collect(final=True)
        Evidence("start", ending).write(logs)
        verdict = judge(logs)
        raise (BedError if verdict.outcome == "inconclusive" else EngineError)(
            [f"The server did not start: {verdict.reason}", *filter(None, [verdict.root_cause, *verdict.advice])]
        )
    return watcher.server


def _refuse_changes(topology: Topology, cell: Cell | None, described: dict[str, Any], memo: dict[str, Any]) -> None:
    wanted = cluster_description(topology)
    if cell is None and memo.get("server"):  # The playbook that is being served chose these.
        wanted |= {key: described[key] for key in ("image", "mounts")}
    changes = list(_differences(described, wanted))
    if cell and memo.get("server"):
        changes += _differences(memo["serving"], server_description(cell))
    elif memo and not memo["server"] and cell is None:
        changes += _differences({"launcher": memo["launcher"]}, {"launcher": topology.launcher})
    _refuse(topology, changes)


def _refuse_stale(
    found: Found, topology: Topology, cell: Cell | None, hosts: Mapping[str, Host], progress: Progress
) -> None:
    """The files may read as they did, while the patches, checkouts, scripts and models that they name do not."""
    image = cluster_description(topology)["image"]
    if cell is None and (image is None or image != found.record["description"]["image"]):
        return
    try:
        software = locate(topology, hosts, [cell] if cell else [], progress)
    except NotBuiltError:
        software = None
    if software is None or software.key != found.record["software"]:
        _refuse(topology, ["image: its patches, its source or its content changed after the start"])
    elif cell:
        files = read_contents(hosts, [cell], software)[cell.id].server
        _refuse(topology, [f"{name}: changed after the start" for name in outdated(memo_of(found), software, files)])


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
