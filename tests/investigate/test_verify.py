import pytest

from tests.investigate import engine

pytestmark = pytest.mark.slow

# The workspace of the CUTLASS MLA incident, and a fix that forgets to round it up for decode context parallelism.
MLA = """def start(flags):
    sequences, dcp = int(flags["--max-num-seqs"]), int(flags.get("--decode-context-parallel-size", 1))
    workspace = {size}
    assert workspace >= sequences * 128
    if workspace % dcp:
        raise ValueError("the workspace does not divide by the DCP size")
    return {flags}
"""
BROKEN = MLA.format(size="3 * 16384", flags=["--fake-itl", "0.01"])
CELLS = [{"serve.max-num-seqs": 1024}, {"serve.max-num-seqs": 256, "parallelism": {"tp": 3, "dcp": 3}}]


def states(result):
    return [cell["state"] for cell in result["cells"]]


def test_a_fix_of_the_assert_that_breaks_dcp_3_is_not_verified(user):
    repo = engine.install(user.folder, BROKEN)
    patch = repo.patch(user.folder / "fix.patch", {"vllm/model.py": MLA.format(size="sequences * 128", flags=[])})
    playbook = engine.playbook(user, matrix={"include": CELLS})
    table = user.run("verify", playbook, "--patch", patch, "--out", "run", status=1).stdout

    assert "`fix.patch` is NOT verified: 1 fixed, 1 newly failing." in table
    fixed, broken = (line for line in table.splitlines() if "max-num-seqs" in line)
    assert "AssertionError" in fixed and "pass (2 of 2) | **fixed** (98 % confidence)" in fixed
    assert "dcp=3" in broken and "does not divide" in broken and "**newly failing**" in broken
    assert "does not divide" in user.json("report", "run")["title"]
    user.assert_nothing_left()


def test_a_pull_request_that_fixes_and_a_commit_that_slows_down(user):
    repo = engine.install(user.folder, BROKEN)
    repo.pull(7, {"vllm/model.py": MLA.format(size="3 * 131072", flags=[])})
    repo.commit({"vllm/model.py": MLA.format(size="3 * 131072", flags=["--fake-itl", "0.2"])})
    playbook = engine.playbook(user, image={"python": "./venv", "repo": repo.url}, matrix={"include": CELLS})
    quick = ["verify", playbook, "--confidence", "0", "--threshold", "200%", "--set", "bench.num-prompts=2"]

    assert states(user.json(*quick, "--pr", "7", "--set", "repeats=1")) == ["fixed", "passes"]
    slowed = user.json(*quick, "--ref", "main", "--built-from", "v0.1.0", status=1)
    assert states(slowed) == ["fixed", "slower"] and slowed["cells"][1]["slower"][0]["metric"] == "median_tpot_ms"


def test_a_base_that_passes_verifies_nothing_and_a_bad_patch_costs_no_run(user):
    repo = engine.install(user.folder)
    playbook, patch = engine.playbook(user), repo.patch(user.folder / "fix.patch", engine.model("--x"))
    assert (
        "The base does not fail, so nothing is verified"
        in user.run("verify", playbook, "--patch", patch, status=1).stdout
    )

    repo.commit({"vllm/model.py": "other\n"})
    stale = repo.patch(user.folder / "stale.patch", engine.model("--x"))
    assert "stale.patch" in user.run("verify", playbook, "--patch", stale, "--out", "run", status=2).stderr
    assert not (user.folder / "run").exists()
