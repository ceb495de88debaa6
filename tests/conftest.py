import pytest

from tests.lab.fixtures import lab, session_lab
from tests.user import User

__all__ = ["lab", "session_lab"]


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
