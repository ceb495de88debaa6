"""`verify` and `bisect` on real vLLM. Each starts several servers."""

from pathlib import Path

import pytest

from orchestrator import paths
from tests.e2e.real_vllm.test_investigate import SCHEDULER, installed_code
from tests.imaging.source.repo import Repo

pytestmark = [pytest.mark.vllm, pytest.mark.timeout(1800)]
PATCH = Path(__file__).parents[2] / "examples/cpu-collectives.patch"


@pytest.fixture(autouse=True)
def shared_cache(user):
    user.env["ORCHESTRATOR_HOME"] = str(paths.home())


def test_the_missing_collectives_are_verified_for_what_they_are(user):
    ran = user.start("verify", "cpu-dp-ep-crash", "--patch", str(PATCH), "--out", "run")
    table = ran.communicate()[0]
    before, after, result = table.strip().splitlines()[-1].strip("| ").split(" | ")[1:]

    assert "all_gatherv" in before and "all_gatherv" not in after
    # What lies behind the first failure depends on the CPU.
    assert (ran.returncode, result.split("**")[1]) in ((0, "fixed"), (1, "failing differently")), table
    assert user.processes() == {}


def test_a_planted_commit_among_eight_is_found_with_no_rebuild(user):
    code = installed_code(user, SCHEDULER)[SCHEDULER]
    repo = Repo.create(user.folder / "vllm", {SCHEDULER: code}, tag="v0.32.0")
    planted = "\nScheduler.update_from_output = lambda *_: 1 / 0\n"
    commits = [repo.commit({SCHEDULER: f"{code}{planted * (number >= 5)}# {number}\n"}) for number in range(1, 9)]
    single = ["--topology", user.topology(nodes={"a": {}}), "--set", "parallelism.tp=1", "--only", "concurrency-1"]
    ran = user.run(
        "bisect", "quickstart", *single, "--repo", repo.url, "--good", "v0.32.0", "--bad", "main", "--confidence", "0"
    )

    assert f"The first bad one is {commits[4][:12]}" in ran.stdout and "ZeroDivisionError" in ran.stdout
    assert "5 runs on 5 servers" in ran.stderr and "Building" not in ran.stderr
    assert user.processes() == {}
