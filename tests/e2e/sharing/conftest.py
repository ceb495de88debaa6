import tempfile
from pathlib import Path

import pytest

from tests.support import user


@pytest.fixture(scope="module", autouse=True)
def engine_at_a_path_without_names():
    """A bundle redacts homes and user names, and both the checkout and `tmp_path` may have one in their path."""
    with tempfile.TemporaryDirectory(prefix="orchestrator-engine-") as folder, pytest.MonkeyPatch.context() as patch:
        Path(folder, "fake_engine").symlink_to(user.FAKE_ENGINE)
        patch.setattr(user, "FAKE_ENGINE", f"{folder}/fake_engine")
        yield
