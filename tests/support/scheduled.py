"""A user of a scheduler's lab."""

import json

import yaml

from orchestrator import paths
from tests.support.user import User, eventually, fake_command

SLOW = {"serve": {"fake-itl": 0.1}}


class Scheduled(User):
    def __init__(self, folder, lab):
        super().__init__(folder, SSH_AUTH_SOCK="")
        self.lab = lab

    def topology(self, name="pair", provider=None, **changes):
        """The lab's own topology, launched natively unless the test needs Ray. `provider` changes its settings."""
        data = yaml.safe_load(self.lab.topology.read_text()) | {"launcher": "native"} | changes
        ((scheduler, settings),) = data["provider"].items()
        data["provider"] = {scheduler: without_none(settings | (provider or {}))}
        self.topologies.add(self.write(f"{name}.yaml", **without_none(data)))
        return f"{name}.yaml"

    def playbook(self, name="play.yaml", **changes):
        return super().playbook(name, **{"command": fake_command("/opt/fake_engine")} | changes)

    def two_cells(self, **changes):
        """Write a playbook with a quick cell, and one that lasts for minutes."""
        return self.playbook(**SLOW, matrix={"bench.num-prompts": [1, 1000]}, **changes)

    def await_second_cell(self):
        eventually(lambda: len(list(self.folder.glob("run/cells/*/*/requests.jsonl"))) == 2)

    def outcomes(self, child):
        cells = json.loads(self.finish(child, status=3).stdout)["cells"]
        return [(cell["outcome"], cell["reason"]) for cell in cells]

    def assert_nothing_left(self):
        assert (self.processes(), self.lab.jobs(), self.lab.processes()) == ({}, [], [])


def without_none(data):
    return {key: value for key, value in data.items() if value is not None}


def assert_real_vllm_passes_and_a_frozen_rank_is_named(user):
    """One server at TP 2 on Ray takes a healthy bench, and then one under which its second rank is frozen."""
    user.env["ORCHESTRATOR_HOME"] = str(paths.home())  # vLLM's wheels are then fetched once.
    data = yaml.safe_load((paths.shipped("playbooks") / "cpu-frozen-rank.yaml").read_text())
    frozen = {"faults": data.pop("faults")}
    del data["expect"]
    book = user.write(
        "real.yaml", **data | {"topology": str(user.lab.topology), "matrix": {"include": [{"bench.seed": 1}, frozen]}}
    )

    healthy, hung = user.matrix(book, status=1)

    assert (healthy["outcome"], healthy["metrics"]["total_output_tokens"]) == ("pass", 256)
    assert all(f"TP rank {rank}" in user.read(healthy, f"nodes/node-{rank}/serve.log") for rank in (0, 1))
    assert (hung["outcome"], hung["category"]) == ("hang", "engine_stall")
    assert "node-1" in hung["reason"] and "stopped" in hung["reason"]
    assert "node-1" in user.read(hung, "stacks.txt")
    user.assert_nothing_left()
