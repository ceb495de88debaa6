"""The lab for pytest. Import both fixtures into a conftest.py."""

import os
from collections.abc import Iterator

import pytest

from tests.lab import Lab, down, is_up, unavailable, up
from tests.lab.lifecycle import containers


@pytest.fixture(scope="session")
def session_lab() -> Iterator[Lab]:
    """Two hosts. A lab that was up before the session stays up after it."""
    if reason := unavailable():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
    was_up = is_up()
    try:
        started = up()
        if was_up:
            started.reset()
        yield started
    finally:
        if not was_up:
            down()


@pytest.fixture
def lab(session_lab: Lab) -> Iterator[Lab]:
    """Two clean hosts. A test may call `up` for another size: this restores the pair."""
    before = containers()
    yield session_lab
    (session_lab if containers() == before else up()).reset()
