"""What Slurm is asked for, what its listings say, and the job's script."""

import os
import random
import subprocess

import pytest

from orchestrator.providers.slurm.containers import Entry
from orchestrator.providers.slurm.job import ENDED, State, batch_script, step
from orchestrator.providers.slurm.request import fair_share, gpus_in, partitions, sbatch_options
from orchestrator.spec.topology import Topology

B200 = ["224", "2000000", "gpu:b200:8(S:0-1)"]


def request(gpus=8, **settings):
    data = {"name": "t", "nodes": 2, "provider": {"slurm": settings}}
    topology = Topology.model_validate(data | ({"gpus": {"model": "B200", "per_node": gpus}} if gpus else {}))
    return topology, topology.provider.slurm


@pytest.mark.parametrize(
    ("settings", "options"),
    [
        ({"gpus": 0}, ""),
        ({"gpus": 4}, "--gpus-per-node=4"),
        ({"partition": "p", "account": "a", "time": "2h"}, "--gpus-per-node=8 --partition=p --account=a --time=120"),
        ({"time": "61s"}, "--gpus-per-node=8 --time=2"),
        ({"sbatch": "--qos high"}, "--gpus-per-node=8 --qos high"),
        ({"sbatch": "--gres=gpu:b200:8"}, "--gres=gpu:b200:8"),
        ({"sbatch": "-G16"}, "-G16"),
    ],
)
def test_options(settings, options):
    always = ["--nodes=2", "--ntasks-per-node=1", "--no-requeue", "--no-kill", "--propagate=NONE"]
    assert sbatch_options(*request(**settings)) == always + options.split()


@pytest.mark.parametrize(
    ("settings", "env", "names"),
    [
        ({}, [], []),
        ({}, ["SBATCH_PARTITION=e"], ["e"]),
        ({"partition": "a,b"}, ["SBATCH_PARTITION=e"], ["a", "b"]),
        ({"partition": "a", "sbatch": "--qos high -p c"}, [], ["c"]),
        ({"sbatch": "--partition=c --prefer=x"}, [], ["c"]),
    ],
)
def test_the_partitions_that_the_job_goes_to(settings, env, names):
    assert partitions(request(**settings)[1], env) == names


@pytest.mark.parametrize(
    ("gres", "model", "count"),
    [
        ("(null)", "", 0),
        ("gpu:8", "", 8),
        ("gpu:8(S:0-1)", "", 8),
        ("gpu:b200:8", "b200", 8),
        ("gpu:nvidia_h100_80gb_hbm3:8(S:0,1)", "nvidia_h100_80gb_hbm3", 8),
        ("gpu:2080:4", "2080", 4),
        ("gpu:1080ti:4(S:0)", "1080ti", 4),
        ("gpu:a100:2(S:0),gpu:a100_3g.20gb:4(S:1)", "a100", 6),
        ("nvme:3500,gpu:h200:4(S:0-1),shard:h200:64(S:0-1)", "h200", 4),
        ("mps:400,vgpu:2", "", 0),
    ],
)
def test_the_gpus_in_a_nodes_resources(gres, model, count):
    assert gpus_in(gres) == (model, count)


@pytest.mark.parametrize(
    ("settings", "nodes", "options"),
    [
        ({}, [B200], "--exclusive --mem=0"),
        ({}, [B200, ["64", "256000", "(null)"], ["64", "256000", "gpu:4"]], "--exclusive --mem=0"),
        ({"gpus": 2}, [B200], "--cpus-per-task=56 --mem=450000"),
        ({"gpus": 4}, [B200, ["64+", "400000+", "gpu:4"]], "--cpus-per-task=64 --mem=360000"),
        ({"gpus": 1}, [["2", "8000", "gpu:8"]], "--cpus-per-task=1 --mem=900"),
        ({"sbatch": "--mem=1T"}, [B200], "--exclusive"),
        ({"sbatch": "-c 32"}, [B200], "--mem=0"),
        ({"sbatch": "--cpus-per-gpu=8 --mem-per-gpu=64G"}, [B200], ""),
        ({"gpus": 16}, [B200], ""),
        ({"gpus": 0}, [B200], ""),
        ({}, [], ""),
    ],
)
def test_cores_and_memory_follow_the_share_of_gpus(settings, nodes, options):
    assert fair_share(*request(**settings), nodes) == options.split()


@pytest.mark.parametrize(
    ("line", "holds_nodes", "waiting", "seconds_left"),
    [
        ("7|PENDING||2:00:00|Resources|j|(null)", True, "Resources", 7200),
        ("7|PENDING||NOT_SET|None|j|(null)", True, "pending", None),
        ("7|PENDING||5:00|ReqNodeNotAvail, UnavailableNodes:n1|j|", True, "ReqNodeNotAvail, UnavailableNodes:n1", 300),
        ("7|CONFIGURING|n[1-2]|59:59|None|j|", True, "configuring", 3599),
        ("7|RUNNING|n[1-2]|1-02:03:04|None|j|a|comment|with|bars", True, None, 93784),
        ("7|RUNNING|n1|UNLIMITED|None|j|", True, None, None),
        ("7|COMPLETING|n1|INVALID|TimeLimit|j|", True, None, None),
        ("7|SUSPENDED|n1|0:07|None|j|", True, None, 7),
        ("7|RESV_DEL_HOLD||0:07|ReservationDeleted|j|", True, None, 7),
        ("7|CANCELLED|n1|0:07|None|j|", False, None, 7),
        ("7|NODE_FAIL|n1|0:07|NodeDown|j|", False, None, 7),
    ],
)
def test_a_line_of_squeue(line, holds_nodes, waiting, seconds_left):
    state = State.of(line.split("|"))
    assert (state.id, state.name) == ("7", "j")
    assert (state.holds_nodes, state.waiting, state.seconds_left) == (holds_nodes, waiting, seconds_left)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20))
def test_any_word_survives_the_batch_script(tmp_path, seed):
    chance = random.Random(seed)
    pieces = [*"'\"\\$`*?~#;&|<>(){}[]! \t\n=,é", "$host", "$(echo x)", "${SLURM_JOB_ID}", "'\"'\"'", "\\1", "a"]

    def words(count):
        return ["".join(chance.choices(pieces, k=chance.randrange(6))) for _ in range(count)]

    for program, body in {"srun": "printf '%s\\0' \"$@\"; exit 3", "scontrol": "echo gpu-0; echo gpu-1"}.items():
        (tmp_path / program).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / program).chmod(0o755)
    name, start_in, folder = words(3)
    supervisors = {f"{n}{folder}": (Entry(words(3), (), words(2 * n)), words(4)) for n in range(2)}
    for one in supervisors:
        (tmp_path / one).mkdir()
    env = {"PATH": f"{tmp_path}:{os.defpath}", "SLURM_JOB_ID": "41", "SLURM_JOB_NODELIST": "gpu-[0-1]"}
    subprocess.run(["sh"], input=batch_script(name, start_in, supervisors).encode(), cwd=tmp_path, env=env, check=True)

    for number, (one, (entry, argv)) in enumerate(supervisors.items()):
        srun = [*step("41", name, f"gpu-{number}")[1:], f"--chdir={start_in}"]
        started, _, cleaned = (tmp_path / one / "supervisor.log").read_text().partition(f"{ENDED} 3\n")
        assert started.split("\0")[:-1] == [*srun, *entry.first, *argv]
        assert cleaned.split("\0")[:-1] == ([*srun, *entry.clean_up] if entry.clean_up else [])
