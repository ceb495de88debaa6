"""`verify` and `bisect` on an engine whose repository keeps its package under python/."""

import pytest

from tests.imaging import sglang
from tests.imaging.sglang import KERNEL, MODEL
from tests.support.user import FAKE_ENGINE

pytestmark = pytest.mark.slow
CRASH = {MODEL: "def start():\n    return ['--fake-crash-after', '1']\n"}
_PROGRAM = f"""import os, sys
from sglang.model import start
flags = dict(zip(sys.argv, sys.argv[1:]))
argv = ["serve", flags["--model-path"], "--host", flags["--host"], "--port", flags["--port"], *start()]
os.execv(sys.executable, [sys.executable, "-S", {FAKE_ENGINE!r}, *argv])
"""


def installed(user, files):
    repo = sglang.create(user.folder / "checkout")
    built = repo.commit(files)
    sglang.install(repo, user.folder / "venv")
    program = user.folder / "venv/bin/sglang"
    program.write_text(f"#!{program.with_name('python')}\n{_PROGRAM}")
    program.chmod(0o755)
    settings = {"engine": "sglang", "command": None, "model": "fake/model", "fetch_model": False}
    engines = {"sglang": {"image": {"python": "./venv", "repo": repo.url}}}
    return repo, built, user.playbook(**settings, engines=engines, topology=user.topology(nodes={"a": {}}))


def test_a_pull_request_is_verified(user):
    repo, _, playbook = installed(user, CRASH)
    repo.pull(7, {MODEL: sglang.HEALTHY, "test/test_model.py": "new\n"})
    assert user.json("verify", playbook, "--pr", "7", "--confidence", "0")["verified"]


def test_commits_are_laid_over_the_environment_until_a_kernel_changes(user):
    repo, built, playbook = installed(user, {})
    repo.commit({"test/test_model.py": "new\n"})
    culprit, last = repo.commit(CRASH), repo.commit({"python/sglang/other.py": ""})
    command = ["bisect", playbook, "--good", built, "--built-from", built, "--confidence", "0"]
    assert user.json(*command, "--bad", last)["culprit"] == culprit
    assert KERNEL in user.run(*command, "--bad", repo.commit({KERNEL: "new\n"}), status=2).stderr
