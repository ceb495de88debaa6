"""Keep a torch trace of the load from each rank, as `nodes/NODE/profile/` in the attempt's folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath

from orchestrator.plan.commands import TRACES
from orchestrator.providers.node import Node
from orchestrator.serving.server import Server

_START_SECONDS, _STOP_SECONDS = 120.0, 900.0
_NOTE = "The profiler ran during this bench and slowed the server, so do not compare these figures with others."


@contextmanager
def profiling(server: Server) -> Iterator[None]:
    """A profile that was asked for and not got is missing evidence, which keeps a cell from passing."""
    if not server.cell.settings.bench.profile:
        yield
        return
    evidence = server.evidence
    server.cluster.each(lambda node: node.supervisor.remove(TRACES))
    if not (refusal := _ask(server, "/start_profile", _START_SECONDS)):
        evidence.notes.append(_NOTE)
    yield
    # A server that hangs or is dying would not answer, and its stacks come first.
    if evidence.progress.get("phase") != "done" or evidence.progress.get("failed"):
        evidence.notes.append("There is no profile, because the load did not end well.")
        return
    server.cluster.progress.status(f"{server.cell.id}: writing the profile")
    failure = _ask(server, "/stop_profile", min(server.cell.settings.timeouts.work, _STOP_SECONDS))
    traces = sum(server.cluster.each(lambda node: _copy(server, node)).values())
    layouts = [server.cell.workers[one.role].topology.parallelism for one in server.cell.replicas]
    ranks = sum(sizes.tp * sizes.pp * sizes.dp for sizes in layouts)
    if problem := refusal or failure:
        evidence.missing.append(problem)
    elif traces < ranks:
        evidence.missing.append(f"The profile has {traces} traces for {ranks} ranks. See the server's log.")


def _ask(server: Server, path: str, limit: float) -> str | None:
    """Return why a replica did not do as it was asked, if one did not."""
    for name, reply in server.get(path, limit, server.replicas, post=True).items():
        if reply.status != 200:
            said = f"answered {reply.status}" if reply.status else f"did not answer ({reply.text})"
            return f"There is no profile: {path} of {name} {said}. See the server's log."
    return None


def _copy(server: Server, node: Node) -> int:
    """Move the node's files into the attempt's folder, and return how many of them are traces."""
    folder, names = server.folder / "nodes" / node.name / TRACES, set()
    for pieces, _ in node.supervisor.read([f"{TRACES}/*"], {}, final=True):
        for path, _, data in pieces:
            names.add(name := PurePosixPath(path).name)
            folder.mkdir(parents=True, exist_ok=True)
            with (folder / name).open("ab") as file:
                file.write(data)
    node.supervisor.remove(TRACES)
    return sum(".trace.json" in name for name in names)
