"""What is particular to Slurm, on the real one, as an ordinary user."""

import json
import shutil

import pytest

from tests.lab import images, programs
from tests.support.scheduled import assert_real_vllm_passes_and_a_frozen_rank_is_named
from tests.support.user import eventually

pytestmark = pytest.mark.slurm

RUN = ("matrix", "run", "play.yaml", "--out", "run", "--json")
GPUS = {"gpus": {"model": "B200", "per_node": 2}}


def occupy(lab):
    """Have bob hold two of the three nodes, and return his job."""
    job = lab.run(["sbatch", "--parsable", "-N2", "--exclusive", "--output=/dev/null", "--wrap=sleep 600"], user="bob")
    eventually(lambda: lab.processes("bob"))
    return job.strip()


def test_a_cancelled_job_is_no_verdict_and_the_run_resumes_in_a_new_one(on_slurm, slurm_lab):
    user = on_slurm
    user.env["HF_TOKEN"] = "hf_plant3d0123456789012345678901234"
    user.two_cells()
    child = user.start(*RUN)
    user.await_second_cell()
    (job,) = slurm_lab.jobs()
    stored = f"scontrol show job {job}; scontrol write batch_script {job} -; sacct -j {job} --env-vars; ps -eww"
    assert "plant3d" not in slurm_lab.run(["sh", "-c", stored], check=False) + str(slurm_lab.processes())
    slurm_lab.run(["scancel", job])

    first, second = user.outcomes(child)

    assert first[0] == "pass" and second == ("inconclusive", f"node-0, node-1: Slurm job {job} was cancelled")
    user.assert_nothing_left()
    user.topology(provider={"time": "2h"})
    resumed = user.run(*RUN, "--resume", "--set", "bench.num-prompts=1")
    assert "keeping 1 finished" in resumed.stderr
    (locked,) = json.loads((user.folder / "run/lock.json").read_text())["clusters"].values()
    assert list(locked["nodes"]) == ["node-0", "node-1"]


def test_the_queue_says_why_has_a_deadline_and_is_left_when_the_controller_is_killed(on_slurm, slurm_lab):
    user, bobs = on_slurm, occupy(slurm_lab)
    said = user.run("up", user.topology(provider={"queue_timeout": "3s"}), status=3).stderr
    assert "did not start within 3 s: Resources" in said and slurm_lab.jobs() == [bobs]

    child = user.start("up", user.topology())
    eventually(lambda: slurm_lab.jobs("alice"))
    assert {node["state"] for node in user.json("status", "pair.yaml")["nodes"]} == {"queued"}
    assert "already in the queue" in user.run("up", "pair.yaml", status=3).stderr
    child.kill()

    eventually(lambda: slurm_lab.jobs() == [bobs], 10)
    user.run("down", "pair.yaml", "--force")
    assert slurm_lab.jobs() == [bobs] and slurm_lab.run(["find", ".cache/orchestrator/clusters", "-type", "f"]) == ""


def test_a_cell_that_cannot_finish_in_the_time_left_is_not_started(on_slurm):
    book = on_slurm.playbook(topology=on_slurm.topology(provider={"time": "1m"}), bench={"duration": "10m"})
    (cell,) = on_slurm.matrix(book, status=3)
    assert cell["outcome"] == "inconclusive" and "Raise `time`" in cell["reason"]
    on_slurm.assert_nothing_left()


def test_two_jobs_on_one_node_each_have_their_own_gpus_and_their_share_of_it(on_slurm, slurm_lab):
    user = on_slurm
    for name in ("one", "two"):
        user.run("up", user.topology(name, {"sbatch": ["--nodelist=n1"]}, nodes=1, **GPUS))
        assert user.run("exec", f"{name}.yaml", "--", "printenv", "CUDA_VISIBLE_DEVICES").stdout == "0,1\n"
    assert slurm_lab.run(["squeue", "--noheader", "--format=%N %C"]).splitlines() == ["n1 4"] * 2

    slurm_lab.run(["rm", "-r", ".cache/orchestrator/clusters/slurm-lab/two"])
    for name in ("one", "two"):
        assert user.json("down", f"{name}.yaml")["removed"] == ["node-0"]
    user.assert_nothing_left()


def test_doctor_says_what_slurm_would_refuse(on_slurm):
    report = on_slurm.run("doctor", on_slurm.topology(provider={"partition": "nowhere"}), status=3)
    assert "invalid partition" in (report.stdout + report.stderr).lower()


def test_inside_an_allocation_only_our_steps_are_ended(on_slurm, slurm_lab):
    user = on_slurm
    mine = slurm_lab.run(["sbatch", "--parsable", "-N2", "--output=/dev/null", "--wrap=srun sleep 600"]).strip()
    eventually(lambda: len([one for one in slurm_lab.processes() if one.endswith("/sleep 600")]) == 2)
    before = slurm_lab.processes()
    book = user.playbook(topology=user.topology(provider={"login": None}, ssh=None))
    for name in (book, "pair.yaml"):
        (slurm_lab.home() / name).write_text((user.folder / name).read_text())

    said = slurm_lab.run(["env", f"SLURM_JOB_ID={mine}", *on_the_login_node(slurm_lab), *RUN])

    assert json.loads(said)["cells"][0]["outcome"] == "pass"
    assert (slurm_lab.jobs(), slurm_lab.processes()) == ([mine], before)
    slurm_lab.run(["rm", "-r", "run", book, "pair.yaml"])


def on_the_login_node(lab):
    """Return the command that runs this checkout there. It is a copy, since the node may be unable to see ours."""
    site = lab.home() / "site"
    shutil.rmtree(site, ignore_errors=True)
    programs.install_product(site)
    return ["env", "PYTHONPATH=site", "python3", "-m", "orchestrator"]


@pytest.mark.usefixtures("session_kubernetes_lab")  # It keeps this machine's Docker running, with the lab's images.
def test_apptainer_runs_an_image_that_two_runs_convert_at_once(on_slurm, slurm_lab):
    user = on_slurm
    contained = {"runtime": None, "image": {"from": images.BASE, "tools": False}, "mounts": ["/opt/fake_engine"]}
    book = user.playbook(topology=user.topology(provider={"container": "apptainer"}, **contained))
    slurm_lab.run(["rm", "-rf", ".cache/orchestrator/converted"])

    for child in [user.start("build", book) for _ in range(2)]:
        user.finish(child)

    assert len(slurm_lab.run(["find", ".cache/orchestrator/converted", "-maxdepth", "1", "-type", "d"]).split()) == 2
    assert "converting" not in user.run("up", "pair.yaml", "--serve", book).stderr
    assert user.matrix(book)[0]["outcome"] == "pass"
    seen = user.run("exec", "pair.yaml", "--", "sh", "-c", "id -un; ls -d /home/alice/.cache /usr/bin/srun; true")
    assert seen.stdout == "alice\n"
    user.run("down", "pair.yaml")
    user.assert_nothing_left()


@pytest.mark.vllm
@pytest.mark.timeout(1500)
def test_real_vllm(on_slurm):
    assert_real_vllm_passes_and_a_frozen_rank_is_named(on_slurm)
