"""Time one launch on the lab: until the head's `/health` answers this machine, and until the command returns."""

import http.client
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from benchmarks.timing import Cost, MeasurementError, ours
from tests.lab import Lab
from tests.support.remote import Remote

PORT = 8000


@dataclass(frozen=True)
class Launch:
    serving: float
    returned: float
    stopped: float


def launch(lab: Lab, start: Callable[[], Cost], stop: Callable[[], Cost]) -> Launch:
    head = lab.hosts[0].address
    if _answers(head):
        raise MeasurementError(f"something already serves at {head}:{PORT}")
    try:
        with ThreadPoolExecutor(1) as pool:
            began, started = time.perf_counter(), pool.submit(start)
            while not (started.done() or _answers(head)):
                time.sleep(0.02)
            serving, returned = time.perf_counter() - began, started.result().seconds
        if not _answers(head):
            raise MeasurementError(f"the launch returned, but nothing serves at {head}:{PORT}")
    except BaseException:
        with suppress(MeasurementError):
            stop()
        raise
    return Launch(serving, returned, stop().seconds)


def our_launch(user: Remote, name: str, **topology: object) -> Callable[[], Launch]:
    file = user.topology(name, **topology)
    playbook = user.playbook(f"{name}-play.yaml", topology=file, serve={"host": "0.0.0.0", "port": PORT})
    return partial(
        launch, user.lab, partial(ours, user, "up", file, "--serve", playbook), partial(ours, user, "down", file)
    )


def _answers(address: str) -> bool:
    connection = http.client.HTTPConnection(address, PORT, timeout=2)
    try:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    except (OSError, http.client.HTTPException):
        return False
    finally:
        connection.close()
