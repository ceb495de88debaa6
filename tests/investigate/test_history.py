import shlex

import pytest

from tests.investigate import engine

pytestmark = pytest.mark.slow


def test_the_command_that_a_history_prints_finds_the_planted_commit(user):
    repo = engine.install(user.folder)
    playbook = engine.playbook(
        user, image={"python": "./venv", "repo": repo.url, "ref": "main", "built_from": "v0.1.0"}
    )
    user.matrix(playbook, out="runs/monday")
    changes = [{}, engine.model("--fake-crash-after", 1), {}]
    commits = [repo.commit({"vllm/count.py": f"{n}\n"} | change) for n, change in enumerate(changes)]
    user.matrix(playbook, out="runs/friday", status=1)

    printed = user.run("matrix", "history", "runs", "--out", "runs/history", status=1).stdout
    assert f"-> {commits[-1]}" in printed and (user.folder / "runs/history/index.html").exists()
    (command,) = [line.partition("next: orchestrator ")[2] for line in printed.splitlines() if "next: " in line]
    assert user.json(*shlex.split(command), "--confidence", "0")["culprit"] == commits[1]
    user.assert_nothing_left()
