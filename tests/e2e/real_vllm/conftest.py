import pytest

from orchestrator import paths


@pytest.fixture
def user(user):
    """Shares the real cache, so that vLLM's environment is built once."""
    user.env["ORCHESTRATOR_HOME"] = str(paths.home())
    return user
