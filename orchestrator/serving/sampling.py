"""Ask a server for its own figures."""

from orchestrator.node.bench.prometheus import Metered, read
from orchestrator.serving.server import Server

_LIMIT = 2.0


def metered(server: Server) -> Metered:
    """Return what the load generator is to read. It alone knows when the measured requests begin and end."""
    replicas = {name: job["address"] for name, job in server.replicas.items() if job["address"]}
    return Metered(replicas=replicas, engines=list(server.cell.engine.metrics))


def busy(server: Server) -> bool | None:
    """Return whether any replica has running or queued requests, or None if one does not say and the others have none.

    The gauges are those of the engine's last step, so a frozen engine may read as either.
    """
    counts: list[float | None] = []
    for reply in server.get("/metrics", _LIMIT, server.replicas).values():
        ranks = (read(reply.text, server.cell.engine.metrics) if reply.status == 200 else None) or {}
        counts += [one[name] for one in ranks.values() for name in ("running", "queue") if name in one] or [None]
    return True if any(counts) else None if None in counts else False
