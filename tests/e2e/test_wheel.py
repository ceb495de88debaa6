"""The product as it is installed, away from the checkout."""

import os
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

from orchestrator import __version__, paths

ROOT = Path(__file__).parents[2]
UV = [sys.executable, ROOT / "scripts/run_uv.py"]
COMPLETE = """
eval "$(orchestrator --show-completion)"
for line in "$@"; do
    read -ra COMP_WORDS <<<"orchestrator $line"
    COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
    _orchestrator_completion orchestrator
    echo "${COMPREPLY[*]}"
done
"""


def call(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def installed_in(environment, user):
    """Runs a command as `user`, with that environment first on PATH."""
    env = {name: value for name, value in user.env.items() if name != "PYTHONPATH"}
    env["PATH"] = f"{environment}/bin{os.pathsep}{env['PATH']}"
    return lambda *argv: call(*argv, cwd=user.folder, env=env)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    call(*UV, "build", "--wheel", "--python", sys.executable, "--out-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


@pytest.mark.slow
def test_the_wheel_holds_every_file_and_nothing_else(wheel):
    wanted = set()
    for folder in ("orchestrator", "images", "playbooks", "topologies"):
        files = (path for path in (ROOT / folder).rglob("*") if path.is_file() and "__pycache__" not in path.parts)
        inside = "" if folder == "orchestrator" else "orchestrator/_shipped/"
        wanted |= {f"{inside}{path.relative_to(ROOT)}" for path in files}
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == wanted
    assert wheel.name == f"orchestrator-{__version__}-py3-none-any.whl"


@pytest.mark.slow
def test_the_wheel_works_outside_the_checkout(wheel, user, tmp_path):
    environment = tmp_path / "venv"
    venv.create(environment, symlinks=True)
    call(*UV, "pip", "install", "--python", environment, "--no-deps", wheel)
    # This lends the dependencies. The checkout stays hidden, since Python reads no .pth file in a folder added so.
    (packages,) = environment.glob("lib/*/site-packages")
    (packages / "lent.pth").write_text(sysconfig.get_path("purelib"))
    run = installed_in(environment, user)

    assert run("python", "-c", "import orchestrator; print(orchestrator.__file__)").startswith(str(packages))
    assert run("orchestrator", "--version") == f"orchestrator {__version__}\n"
    assert "orchestrator plan quickstart.yaml" in run("orchestrator", "init")
    assert "vllm serve distilbert/distilgpt2" in run("orchestrator", "plan", "quickstart.yaml")
    offers = run("bash", "-c", COMPLETE, "bash", "mat", "plan x --top", "plan x --topology gb", "matrix run qu")
    assert offers.splitlines() == ["matrix", "--topology", "gb10x2-tp-roce", "quickstart.yaml"]

    playbook = user.playbook(serve={"fake-crash-after": 1}, expect={"outcome": "crash"})
    run("orchestrator", "matrix", "run", playbook, "--out", "run")
    assert "fake crash in the model" in run("orchestrator", "report", "run")
    assert {path.name for path in (user.folder / "run/report").iterdir()} == {"index.html", "issue.md", "repro.tar.gz"}
    user.assert_nothing_left()


@pytest.mark.vllm
@pytest.mark.timeout(1800)
def test_the_quickstart_runs_after_pip_install_from_git(user, tmp_path):
    """The git URL gives the last commit, without uncommitted changes."""
    environment = tmp_path / "venv"
    venv.create(environment, symlinks=True)
    call(sys.executable, "-m", "pip", "--python", environment, "install", "--quiet", f"git+{ROOT.as_uri()}")
    user.env["ORCHESTRATOR_HOME"] = str(paths.home())  # vLLM's environment is built once for all tests.

    assert installed_in(environment, user)("orchestrator", "matrix", "run", "quickstart").count(" 8/8 ") == 2
    assert user.processes() == {}
