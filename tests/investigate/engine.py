"""The fake engine as an installed `vllm` with a repository, so that patches and commits change how it behaves."""

import shutil
import sysconfig
import venv

from tests.source.repo import Repo
from tests.user import FAKE_ENGINE

HEALTHY = "def start(flags):\n    return []\n"
_PROGRAM = """#!{python}
import os, sys
from vllm.model import start
flags = dict(zip(sys.argv, [*sys.argv[1:], ""]))
os.execv(sys.executable, [sys.executable, "-S", {fake!r}, *sys.argv[1:], *start(flags)])
"""


def model(*more_flags):
    """The change that makes the engine pass these flags to the fake."""
    return {"vllm/model.py": f"def start(flags):\n    return {list(map(str, more_flags))}\n"}


def install(folder, code=HEALTHY):
    """Make folder/checkout and folder/venv. `start(flags)` in `code` may raise, or return more flags."""
    repo = Repo.create(folder / "checkout", {"vllm/model.py": code})
    venv.create(folder / "venv", symlinks=True)
    site = folder / "venv" / sysconfig.get_path("purelib", "venv", {"base": "."})
    shutil.copytree(repo.path / "vllm", site / "vllm")
    (site / "vllm-0.32.0.dist-info").mkdir()
    (site / "vllm-0.32.0.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: vllm\nVersion: 0.32.0\n")
    program = folder / "venv/bin/vllm"
    program.write_text(_PROGRAM.format(python=folder / "venv/bin/python", fake=FAKE_ENGINE))
    program.chmod(0o755)
    return repo


def playbook(user, **changes):
    own = {
        "engine": "vllm",
        "command": None,
        "model": "fake/model",
        "fetch_model": False,
        "image": {"python": "./venv"},
    }
    return user.playbook(**own | changes)
