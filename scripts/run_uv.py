"""Runs uv with pip's settings, first fetching the locked uv if this environment has none. Standard library only."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from orchestrator.errors import InputError  # noqa: E402
from orchestrator.imaging.pip_settings import read_pip_settings  # noqa: E402


def locked_uv() -> str:
    """uv's entry in the lock file, with its hashes."""
    lock = (ROOT / "requirements.lock").read_text(encoding="utf-8")
    return next(re.finditer(r"^uv==(.*\\\n)*.*", lock, re.MULTILINE))[0]


def fetch_uv(scratch: Path) -> Path:
    """Fetch the locked uv into `scratch` with the base Python's pip, or with the copy that its venv module carries."""
    python = base = os.path.realpath(sys.executable)
    if subprocess.run([base, "-m", "pip", "--version"], capture_output=True).returncode:
        if subprocess.run([base, "-m", "venv", scratch / "pip"], capture_output=True).returncode:
            sys.exit(f"{base} has no pip, and its venv module brings none. Put uv on PATH, or install python3-venv.")
        python = str(scratch / "pip/bin/python")
    (scratch / "uv.txt").write_text(locked_uv(), encoding="utf-8")
    options = ["--quiet", "--disable-pip-version-check", "--only-binary=:all:", "--no-deps", "--dest", str(scratch)]
    environment = {**os.environ, "PIP_REQUIRE_VIRTUALENV": "0"}
    argv = [python, "-m", "pip", "download", *options, "-r", scratch / "uv.txt"]
    done = subprocess.run(argv, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{done.stderr}pip could not fetch uv. Check the network and `pip config list`, or put uv on PATH.")
    binary = scratch / "uv"
    with zipfile.ZipFile(next(scratch.glob("uv-*.whl"))) as wheel:
        binary.write_bytes(wheel.read(next(name for name in wheel.namelist() if name.endswith("/scripts/uv"))))
    binary.chmod(0o755)
    return binary


def find_uv(scratch: Path) -> str:
    own = Path(sys.executable).with_name("uv")
    found = str(own) if own.exists() else shutil.which("uv")
    # A version manager's shim is on PATH even when it has nothing to run.
    if found and subprocess.run([found, "--version"], capture_output=True).returncode == 0:
        return found
    return str(fetch_uv(scratch))


def main(arguments: list[str]) -> int:
    try:
        settings = read_pip_settings()
    except InputError as error:
        sys.exit(str(error))
    with tempfile.TemporaryDirectory(dir=sys.prefix) as scratch:
        argv = [find_uv(Path(scratch)), *arguments, *settings.uv_flags()]
        return subprocess.run(argv, env=settings.uv_environment(os.environ)).returncode


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
