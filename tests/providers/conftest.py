import pytest

from tests.support.scheduled import Scheduled


@pytest.fixture
def on_slurm(tmp_path, slurm_lab):
    user = Scheduled(tmp_path / "user", slurm_lab)
    yield user
    user.clean_up()
    slurm_lab.run(["rm", "-rf", ".cache/orchestrator/clusters"])


@pytest.fixture
def on_kubernetes(tmp_path, kubernetes_lab):
    user = Scheduled(tmp_path / "user", kubernetes_lab)
    yield user
    user.clean_up()
