"""Torch's real flight recorder, in the environment of the quickstart."""

from pathlib import Path

import pytest

from orchestrator.plan.gpu_evidence import evidence_env
from orchestrator.spec.topology import Parallelism
from orchestrator.verdict.collectives import missed_collective
from tests.node.probes.support import Supervisor, until
from tests.support.user import FAKE_ENGINE

pytestmark = [pytest.mark.vllm, pytest.mark.timeout(600)]


def test_the_rank_that_missed_a_collective_is_named(user, tmp_path):
    python = user.json("build", "quickstart")["clusters"][0]["pythons"].popitem()[1]
    with Supervisor(tmp_path / "nodes/a") as node:
        node.configure(GLOO_SOCKET_IFNAME="lo", **evidence_env(str(node.folder), Parallelism(tp=3)))
        node.start("serve", python, str(Path(FAKE_ENGINE).with_name("gloo_ranks.py")), str(tmp_path / "rendezvous"))
        until(lambda: (node.folder / "serve.log").read_text().count("ready") == 3, 120)
        assert node.call("capture", folder="capture", limit=15, hung=True)["items"]["collectives"] is None
    (node.folder / "capture/collectives").rename(node.folder / "collectives")
    found = missed_collective(tmp_path)
    assert found.startswith("rank 1 missed all_reduce (collective 3 of group") and found.endswith("ranks 0, 2 entered")
