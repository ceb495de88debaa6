"""Python environments for the process runtime, built once and found again by content."""

import contextlib
import ctypes
import fcntl
import json
import os
import platform
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from orchestrator import paths
from orchestrator.errors import BedError, InputError, NotBuiltError
from orchestrator.imaging.installer import Installer
from orchestrator.imaging.pip_settings import read_pip_settings
from orchestrator.imaging.recipe import Recipe, make_recipe
from orchestrator.plan.cells import digest

# Written last: a folder without it is a build that did not finish.
_RECEIPT = "environment.json"
_LIBNUMA = "libnuma.so.1"
_LIST_PACKAGES = """
import importlib.metadata, json, re
found = [(item.metadata["Name"], item.version) for item in importlib.metadata.distributions()]
print(json.dumps({re.sub("[-_.]+", "-", name).lower(): version for name, version in reversed(found) if name}))
"""


@dataclass(frozen=True)
class Environment:
    python: Path
    key: str
    packages: dict[str, str]
    """Versions by normalised name, such as `py-spy`."""


def ensure_environment(
    *,
    version: str | None,
    cpu: bool,
    wheel: str | None = None,
    pip: Sequence[str] = (),
    say: Callable[[str], None],
    may_build: bool = True,
) -> Environment:
    """Ray, py-spy, the `pip` extras and, given a version or a wheel, vLLM. Built unless it already exists."""
    recipe = make_recipe(version=version, cpu=cpu, wheel=wheel, pip=pip)
    if recipe.community_build:
        _check_community_build_runs_here()
    base_python = os.path.realpath(sys.executable)
    key = digest([recipe.digest(), base_python, platform.python_version(), platform.machine()], 16)
    folder = paths.home() / "envs" / key
    if ready := _finished(folder):
        return ready
    if not may_build:
        raise NotBuiltError(f"the environment with {recipe.title} is not built yet")
    try:
        with _sole_builder(folder, say) as log:
            return _finished(folder) or _build(recipe, folder, base_python, log, say)
    except OSError as error:
        raise BedError(
            f"{folder}: cannot build the environment: {error}. "
            "Make room, or set ORCHESTRATOR_HOME to a folder that you can write to."
        ) from error


def existing_environment(path: str) -> Environment:
    """The user's own environment, given its folder or its interpreter. It is only read."""
    # Not resolved: the target of a venv's symlink is the base Python, which has none of its packages.
    given = Path(os.path.abspath(os.path.expanduser(path)))
    candidates = [given / "bin" / "python", given / "bin" / "python3"] if given.is_dir() else [given]
    python = next((file for file in candidates if file.is_file() and os.access(file, os.X_OK)), None)
    remedy = "Give the folder of a virtual environment, or its bin/python."
    if python is None:
        fact = "is neither an environment nor an interpreter" if os.path.lexists(given) else "does not exist"
        raise InputError(f"image.python: {given} {fact}. {remedy}")
    packages = _packages(python)
    if packages is None:
        raise InputError(f"image.python: {python} does not run as Python 3.8 or later. {remedy}")
    return Environment(python, digest([str(python), json.dumps(packages)], 16), packages)


def _finished(folder: Path) -> Environment | None:
    python = folder / "bin" / "python"
    try:
        receipt = json.loads((folder / _RECEIPT).read_text(encoding="utf-8"))
        # An environment's scripts name their interpreter by its full path, so a moved one is broken.
        if python.exists() and os.path.samefile(receipt["folder"], folder):
            return Environment(python, folder.name, receipt["packages"])
    except (OSError, ValueError, KeyError):
        pass
    return None


@contextlib.contextmanager
def _sole_builder(folder: Path, say: Callable[[str], None]) -> Iterator[TextIO]:
    """Wait until nobody else writes to `folder`, and give its build log."""
    import filelock

    folder.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder.with_suffix(".lock"))
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        say(f"Waiting for another build of environment {folder.name}")
        lock.acquire()
    try:
        with folder.with_suffix(".log").open("a", encoding="utf-8") as log:
            # uv inherits this second lock, which covers the time that it outlives a killed builder.
            try:
                fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                say(f"Waiting for the uv process that a killed build left writing to {folder}")
                fcntl.flock(log, fcntl.LOCK_EX)
            try:
                yield log
            finally:
                fcntl.flock(log, fcntl.LOCK_UN)
    finally:
        lock.release()


def _build(recipe: Recipe, folder: Path, base_python: str, log: TextIO, say: Callable[[str], None]) -> Environment:
    started = time.monotonic()
    installer = Installer(folder, read_pip_settings(), log, say)
    say(f"Building an environment with {recipe.title} in {folder}")
    log.truncate(0)
    _remove(folder)
    try:
        installer.create(base_python)
        for step in recipe.steps:
            installer.install(step)
        python = folder / "bin" / "python"
        packages = _packages(python)
        if packages is None:
            raise BedError(f"{python}: the new environment does not start. Check the extra packages. Log: {log.name}")
        receipt = {"folder": str(folder), "title": recipe.title, "packages": packages}
        (folder / _RECEIPT).write_text(json.dumps(receipt, indent=2), encoding="utf-8")
    except BaseException:
        _remove(folder)
        raise
    say(f"Built the environment in {time.monotonic() - started:.0f} s")
    return Environment(python, folder.name, packages)


def _remove(folder: Path) -> None:
    (folder / _RECEIPT).unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)


def _packages(python: Path) -> dict[str, str] | None:
    """What the interpreter has installed, or None if it does not answer as Python."""
    argv = [str(python), "-B", "-E", "-c", _LIST_PACKAGES]
    try:
        # `-c` puts the working folder on the import path, and a checkout there would be counted.
        done = subprocess.run(argv, cwd="/", stdin=subprocess.DEVNULL, capture_output=True, timeout=60, check=True)
        return dict(sorted(json.loads(done.stdout.splitlines()[-1]).items()))
    except (OSError, subprocess.SubprocessError, ValueError, IndexError, AttributeError):
        return None


def _check_community_build_runs_here() -> None:
    """Without libnuma, vLLM only warns that its kernels did not load, and fails much later with another message."""
    if sys.version_info >= (3, 15):
        raise BedError(
            f"{sys.executable}: vLLM's CPU build needs Python 3.11 to 3.14, not {platform.python_version()}. "
            "Install the orchestrator with one of those."
        )
    try:
        ctypes.CDLL(_LIBNUMA)
    except OSError:
        raise BedError(
            f"This machine lacks {_LIBNUMA}, which vLLM's CPU build needs. "
            "Install libnuma1 (Debian, Ubuntu) or numactl-libs (Fedora, RHEL). Without root, on Debian or Ubuntu:\n"
            "    apt-get download libnuma1 && dpkg -x libnuma1_*.deb ~/libnuma\n"
            f"    export LD_LIBRARY_PATH=~/libnuma/usr/lib/{platform.machine()}-linux-gnu"
        ) from None
