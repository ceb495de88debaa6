import pytest

from tests.lab.fixtures import lab, session_lab
from tests.user import FULL, User

__all__ = ["lab", "session_lab"]


def pytest_collection_modifyitems(config, items):
    if not FULL:
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("long")])
        items[:] = [item for item in items if not item.get_closest_marker("long")]


@pytest.fixture
def user(tmp_path):
    one = User(tmp_path / "user")
    yield one
    one.clean_up()


@pytest.fixture
def colleague(tmp_path):
    one = User(tmp_path / "colleague", LOGNAME="colleague")
    yield one
    one.clean_up()
