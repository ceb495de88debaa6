import pytest

from tests.support.remote import Remote


@pytest.fixture
def alice(tmp_path, lab):
    one = Remote(tmp_path / "alice", lab)
    yield one
    one.clean_up()


@pytest.fixture
def bob(tmp_path, lab):
    one = Remote(tmp_path / "bob", lab, account="bob")
    yield one
    one.clean_up()
