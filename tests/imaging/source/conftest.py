import shutil

import pytest

from orchestrator.imaging.source import resolve
from orchestrator.spec.image import Image
from tests.imaging.source.repo import Repo


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("ORCHESTRATOR_HOME", str(tmp_path / "home"))
    # A test that forgets `repo` fails instead of reaching the default one.
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file:http")


@pytest.fixture(scope="session")
def first_commit(tmp_path_factory):
    return Repo.create(tmp_path_factory.mktemp("source") / "vllm")


@pytest.fixture
def repo(first_commit, tmp_path):
    return Repo(shutil.copytree(first_commit.path, tmp_path / "upstream"))


@pytest.fixture
def said():
    return []


@pytest.fixture
def source_of(repo, said):
    return lambda ref=None, **keys: resolve(Image(**{"ref": ref, "repo": repo.url, **keys}), said.append)
