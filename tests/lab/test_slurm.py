"""The Slurm lab is what other tests take it for."""

from pathlib import Path

import pytest

from tests.lab import LabError, slurm
from tests.lab.commands import run
from tests.support.user import eventually

pytestmark = pytest.mark.slurm


def test_alice_logs_in_and_gets_gpus_on_two_nodes_that_have_no_way_out(slurm_lab):
    script = "echo $(hostname) $(whoami) $CUDA_VISIBLE_DEVICES $(ip route show default)"
    command = f"srun --nodes=2 --gpus-per-node=2 sh -c '{script}'"
    lines = run(["ssh", "-F", slurm_lab.ssh_config, slurm.LOGIN, command]).splitlines()
    assert sorted(lines) == ["n1 alice 0,1", "n2 alice 0,1"]


def test_a_preempted_job_is_recorded_as_such(slurm_lab):
    job = slurm_lab.run(["sbatch", "--parsable", "--output=/dev/null", "--wrap=sleep 300"]).strip()
    eventually(slurm_lab.processes)
    slurm_lab.preempt(job)
    eventually(lambda: "PREEMPTED" in slurm_lab.run(["sacct", f"--jobs={job}"]))
    eventually(lambda: not slurm_lab.jobs() and not slurm_lab.processes())


def test_a_second_lab_stands_beside_the_first_and_leaves_nothing(slurm_lab, tmp_path, monkeypatch):
    monkeypatch.setenv("ORCHESTRATOR_LAB", str(tmp_path / "lab"))
    try:
        second = slurm.up()
        second.run(["sbatch", "--wrap=sleep 300"])
        eventually(second.processes)
        assert slurm.up().jobs() and not slurm_lab.jobs()
        groups = (second.machines.folder / "cgroups").read_text().split()
    finally:
        slurm.down()
    assert not any(Path(path).exists() for path in [*groups, tmp_path / "lab"])


def test_a_folder_that_is_not_a_labs_is_left_alone(slurm_lab, tmp_path, monkeypatch):
    monkeypatch.setenv("ORCHESTRATOR_LAB", str(tmp_path))
    (notes := tmp_path / "slurm" / "notes").parent.mkdir()
    notes.touch()
    for action in (slurm.up, slurm.down):
        with pytest.raises(LabError, match="is not a lab's"):
            action()
    assert notes.exists()
