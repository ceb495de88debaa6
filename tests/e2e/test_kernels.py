"""A GPU failure names its kernel. The driver is a stand-in here, and `python -m tests.gpu` has the real one."""

import sys

import pytest
import yaml

from tests.support import cuda_driver

pytestmark = pytest.mark.slow
SPINNING = "0, GPU-a, 100, 0, 70000, 128, 1980, 40"


def playbook(user, dump, **changes):
    programs = user.folder / "venv/bin"
    programs.mkdir(parents=True)
    (programs / "python").symlink_to(sys.executable)
    feed = f"#!/bin/sh\ncase $* in *-l\\ 1) ;; *) exit 9;; esac\nwhile echo '{SPINNING}'; do sleep 1; done\n"
    (programs / "nvidia-smi").write_text(feed)
    (programs / "nvidia-smi").chmod(0o755)
    topology = user.topology(nodes={"a": {}}, gpus={"model": "H100", "per_node": 1}, waive=["hardware"])
    command = f"python {cuda_driver.__file__} {dump} --host {{{{ host }}}} --port {{{{ port }}}}"
    return user.playbook(topology=topology, image={"python": "./venv"}, command=command, **changes)


def test_a_spin_is_named_and_the_dumps_own_errors_are_not_the_cause(user):
    hang = playbook(user, "spin", serve={"fake-hang-after": 1}, timeouts={"stall": "2s"})
    (cell,) = user.matrix(hang, status=1)

    assert (cell["outcome"], cell["category"], cell["kernel"]) == ("hang", "engine_stall", "planted_wait")
    assert "the GPU is stuck in kernel planted_wait on a" in cell["root_cause"]
    assert user.json("diagnose", "run")["signature"] == cell["signature"]
    assert not list(user.folder.rglob("cuda-core.*"))
    user.assert_nothing_left()

    (kept,) = user.matrix(hang, "--keep", status=1, out="kept")
    assert kept["kernel"] is None and "coredump" not in user.run("logs", "pair.yaml").stdout


def test_minimize_names_the_kernel_of_a_fault_with_one_more_run_if_dumps_were_off(user):
    expect = [{"outcome": "crash", "pattern": "illegal memory"}]
    env, serve = {"CUDA_ENABLE_COREDUMP_ON_EXCEPTION": 0}, {"fake-crash-after": 0}
    crash = playbook(user, "stray-read", serve=serve, env=env, expect=expect)
    result = user.json("minimize", crash, "--no-shrink", "--no-controls", "--out", "run")

    assert (result["kernel"], result["server_starts"]) == ("demo::gather<2>", 3)
    assert yaml.safe_load((user.folder / "run/minimal.yaml").read_text())["expect"][0]["pattern"] == "illegal memory"
    assert "demo::gather<2>" in user.json("report", "run")["title"]
