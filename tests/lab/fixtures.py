"""The labs for pytest. Import a lab's two fixtures into a conftest.py."""

import os
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import pytest

from tests.lab import Lab, down, is_up, kubernetes, slurm, unavailable, up
from tests.lab.lifecycle import containers


@pytest.fixture(scope="session")
def session_lab() -> Iterator[Lab]:
    """Two hosts. A lab that was up before the session stays up after it."""
    _give_up_if(unavailable())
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


@pytest.fixture(scope="session")
def session_slurm_lab() -> Iterator[slurm.SlurmLab]:
    yield from _for_the_session(slurm)


@pytest.fixture
def slurm_lab(session_slurm_lab: slurm.SlurmLab) -> Iterator[slurm.SlurmLab]:
    """Three healthy nodes and no job."""
    yield session_slurm_lab
    session_slurm_lab.reset()


@pytest.fixture(scope="session")
def session_kubernetes_lab() -> Iterator[kubernetes.KubernetesLab]:
    yield from _for_the_session(kubernetes)


@pytest.fixture
def kubernetes_lab(
    session_kubernetes_lab: kubernetes.KubernetesLab, monkeypatch: pytest.MonkeyPatch
) -> Iterator[kubernetes.KubernetesLab]:
    """Two healthy nodes and no pod. The lab's kubectl is first on PATH."""
    monkeypatch.setenv("PATH", str(session_kubernetes_lab.programs), prepend=os.pathsep)
    yield session_kubernetes_lab
    session_kubernetes_lab.reset()


def _for_the_session(scheduler: ModuleType) -> Iterator[Any]:
    """A lab that was up before the session stays up after it."""
    _give_up_if(scheduler.unavailable())
    was_up = scheduler.is_up()
    try:
        started = scheduler.up()
        if was_up:
            started.reset()
        yield started
    finally:
        if not was_up:
            scheduler.down()


def _give_up_if(reason: str) -> None:
    if reason:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
