"""`python -m tests.store.formats.record FOLDER` records a new format's samples from the two YAML files there.

The samples of a released format are never recorded again: they stand for what users have on disk.
"""

import getpass
import platform
import re
import shutil
import socket
import sys
import tempfile
from pathlib import Path

from orchestrator.store.archive import write_archive
from tests.support.user import FAKE_ENGINE, User


def record(samples: Path, user: User) -> None:
    shutil.copytree(FAKE_ENGINE, user.folder / "fake_engine")
    for name in ("playbook.yaml", "topology.yaml"):
        shutil.copy(samples / name, user.folder)
    user.run("matrix", "run", "playbook.yaml", "--out", "run", "--shard", "1/1")
    user.run("minimize", "playbook.yaml", "--out", "minimize", "--no-controls", "--confidence", "0")
    for name in ("run", "minimize"):
        shutil.rmtree(user.folder / name / "report")  # No command reads it.
        for path in filter(Path.is_file, (user.folder / name).rglob("*")):
            path.write_text(_anonymous(path.read_text(), user.folder))
        write_archive(samples / f"{name}.tar.gz", user.folder / name, top=name)
    user.run("report", "run")
    shutil.copy(user.folder / "run/report/repro.tar.gz", samples)


def _anonymous(text: str, folder: Path) -> str:
    for ours, neutral in (
        (folder, "/home/alice/bench"),
        (sys.prefix, "/home/alice/venv"),
        (Path(FAKE_ENGINE).parent, "/home/alice/tests"),
        (sys.base_prefix, "/usr"),
        (Path.home(), "/home/alice"),
        (platform.release(), "6.1.0"),
        (sys.version, platform.python_version()),
    ):
        text = text.replace(str(ours), neutral)
    for ours, neutral in ((getpass.getuser(), "alice"), (socket.gethostname(), "alices-box")):
        text = re.sub(rf"(?<![\w-]){re.escape(ours)}(?![\w-]| cause)", neutral, text)
    return text


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        record(Path(sys.argv[1]), User(Path(scratch)))
