from collections.abc import Iterator
from contextlib import contextmanager

from orchestrator.serving.server import Server


@contextmanager
def sampling(server: Server) -> Iterator[None]:
    yield
