import pytest

from orchestrator.hosts.pool import Pool
from tests.imaging.ship.support import Lines, nearby


@pytest.fixture
def pool():
    with Pool() as one:
        yield one


@pytest.fixture
def lines():
    return Lines()


@pytest.fixture
def trio(tmp_path, pool):
    hosts = [nearby(tmp_path, name, pool) for name in "abc"]
    yield hosts
    for host in hosts:
        host.shell.close()
