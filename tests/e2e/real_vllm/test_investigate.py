"""`minimize` on real vLLM."""

from pathlib import Path

import pytest
import yaml

from tests.imaging.source.repo import Repo

pytestmark = [pytest.mark.vllm, pytest.mark.timeout(1800)]
SCHEDULER = "vllm/v1/core/sched/scheduler.py"
CRASH_IN_A_BATCH_OF_TWO = """
_update = Scheduler.update_from_output
Scheduler.update_from_output = lambda self, *args: 1 / 0 if len(self.running) >= 2 else _update(self, *args)
"""
SERVE = "vllm/entrypoints/cli/serve.py"
# `minimize` tries to drop --enforce-eager, and a start without it would compile for minutes.
REFUSE_TO_COMPILE = """
import sys
if sys.argv[1:2] == ["serve"] and "--enforce-eager" not in sys.argv:
    raise RuntimeError("this build runs only in eager mode")
"""


def installed_code(user, *names):
    python = user.json("build", "quickstart")["clusters"][0]["pythons"]["node-a"]
    (packages,) = Path(python).parents[1].glob("lib/*/site-packages")
    return {name: (packages / name).read_text() for name in names}


def test_a_planted_crash_shrinks_to_the_two_requests_that_cause_it(user):
    code = installed_code(user, SCHEDULER, SERVE)
    planted = {SCHEDULER: code[SCHEDULER] + CRASH_IN_A_BATCH_OF_TWO, SERVE: code[SERVE] + REFUSE_TO_COMPILE}
    patch = Repo.create(user.folder / "vllm", code).patch(user.folder / "planted.patch", planted)
    playbook = user.write(
        "planted.yaml",
        topology=user.topology(nodes={"a": {}}),
        image={"version": "0.32.0", "patches": [patch]},
        model="distilbert/distilgpt2",
        serve={"enforce-eager": True, "load-format": "dummy", "max-model-len": 128},
        bench={"num-prompts": 8, "max-concurrency": 8, "random-input-len": 8, "random-output-len": 16},
    )
    result = user.json("minimize", playbook, "--no-controls", "--confidence", "0", "--out", "run")

    assert "ZeroDivisionError" in result["failure"]["root_cause"]
    assert result["finished"] and result["minimal"]["confirmed"]
    assert yaml.safe_load((user.folder / "run/minimal.yaml").read_text())["bench"]["num-prompts"] == 2
    assert user.processes() == {}
