import pytest

from tests.user import User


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
