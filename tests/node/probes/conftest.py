import pytest

from tests.node.probes.support import Supervisor


@pytest.fixture
def node(tmp_path):
    with Supervisor(tmp_path / "nodes" / "a") as one:
        yield one
