"""One small HTTP request to the node's own server."""

from __future__ import annotations

import http.client

_MAX_BODY = 8 << 20


def get(host: str, port: int, path: str, limit: float, method: str = "GET") -> tuple[int | None, bytes]:
    """The status and body, or None and the reason why there is none."""
    connection = http.client.HTTPConnection(host, port, timeout=limit)
    try:
        connection.request(method, path)
        reply = connection.getresponse()
        return reply.status, reply.read(_MAX_BODY)
    except (OSError, http.client.HTTPException) as error:
        return None, (str(error) or type(error).__name__).encode()
    finally:
        connection.close()
