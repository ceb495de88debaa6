import pytest

from tests.investigate import engine

pytestmark = pytest.mark.slow
CRASH = engine.model("--fake-crash-after", 1)


def history(user, count, planted):
    """`planted` is the change of each commit that matters, by its number. Returns the commits and the command."""
    repo = engine.install(user.folder)
    commits = [repo.git("rev-parse", "HEAD")]
    for number in range(1, count + 1):
        commits.append(repo.commit({"vllm/count.py": f"{number}\n"} | planted.get(number, {}), f"Change {number}"))
    ends = ["--good", "v0.1.0", "--bad", "main", "--built-from", "v0.1.0", "--repo", repo.url]
    return commits, ["bisect", engine.playbook(user), *ends]


@pytest.mark.parametrize(("count", "culprit", "trials"), [(64, 23, 8)])
def test_a_culprit_is_found_by_halving_and_with_confidence(user, count, culprit, trials):
    commits, command = history(user, count, {culprit: CRASH})
    result = user.json(*command, "--out", "run")
    assert (result["culprit"], len(result["trials"])) == (commits[culprit], trials)
    assert result["confidence"] >= 0.95

    assert user.json(*command, "--out", "run", "--confidence", "0", "--resume")["culprit"] == commits[culprit]
    assert user.events().count("cell_started") == result["runs"]
    assert f"Change {culprit}" in user.json("report", "run")["findings"]
    user.assert_nothing_left()


def test_commits_that_do_not_build_or_fail_differently_give_a_range(user):
    kernel = {"csrc/kernel.cu": "__global__ void kernel() {}\n"}
    planted = {2: {"vllm/model.py": "raise SyntaxError\n"}, 3: CRASH | {"csrc/kernel.cu": "x"}, 4: kernel}
    commits, command = history(user, 5, planted)
    result = user.json(*command, "--confidence", "0")
    assert (result["culprit"], result["suspects"]) == (None, commits[2:5])
    details = {one["step"]: one["detail"] for one in result["trials"]}
    assert details[2].startswith("fails differently") and details[3].startswith("does not build")


def test_a_metric_is_bisected_and_both_ends_are_checked(user):
    commits, command = history(user, 3, {2: engine.model("--fake-itl", 0.06)})
    command += ["--set", "bench.num-prompts=1"]
    assert user.json(*command, "--metric", "median_tpot_ms<=30")["culprit"] == commits[2]
    assert "is not good: median_tpot_ms" in user.run(*command, "--metric", "median_tpot_ms>9000", status=1).stdout
    assert "is not bad: it passed 1 times" in user.run(*command, "--tries", "1", status=1).stdout
    assert "not an ancestor" in user.run(*command, "--good", "main", "--bad", "v0.1.0", status=2).stderr
