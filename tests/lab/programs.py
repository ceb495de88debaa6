"""What the scheduler labs fetch for themselves, cached where the labs' ordinary users can read it."""

import os
import shutil
import tempfile
import tomllib
from collections.abc import Callable
from pathlib import Path

import uv
from filelock import FileLock

from orchestrator.imaging.pip_settings import read_pip_settings
from tests.lab.commands import LabError, digest, run, say
from tests.lab.images import LOCK, TOOLS

_CACHE = Path("/var/cache/orchestrator-lab")
_PYTHON = "/usr/bin/python3"


def from_conda_forge(name: str, *packages: str) -> Path:
    """Return the folder that holds these packages' programs."""

    def install(folder: Path) -> None:
        if not shutil.which("micromamba"):
            raise LabError(f"The lab takes {', '.join(packages)} from conda-forge. Put micromamba on PATH.")
        with tempfile.TemporaryDirectory(dir=_CACHE) as scratch:
            argv = ["micromamba", "create", "--quiet", "--yes", "--root-prefix", scratch, "--prefix", folder]
            run([*argv, "--override-channels", "--channel", "conda-forge", *packages], timeout=1200, umask=0o022)

    return _cached(name, packages, install) / "bin"


def registry() -> Path:
    """Return Debian's registry. It is unpacked, not installed, because its package would start a service."""

    def unpack(folder: Path) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            run(["apt-get", "download", "-qq", "docker-registry"], cwd=scratch, timeout=600)
            run(["dpkg", "--extract", *Path(scratch).glob("*.deb"), folder])

    return _cached("registry", (), unpack) / "usr/bin/docker-registry"


def ray_environment() -> Path:
    """Return a virtual environment of the system's Python with Ray and py-spy."""

    def install(folder: Path) -> None:
        settings = read_pip_settings()
        run([_PYTHON, "-m", "venv", "--without-pip", folder], umask=0o022)
        argv = [
            *(uv.find_uv_bin(), "pip", "install", "--quiet", "--only-binary=:all:", *settings.uv_flags()),
            *("--python", folder / "bin/python", "--compile-bytecode", "--link-mode=copy"),
            *("--requirements", TOOLS, "--constraints", LOCK),
        ]
        run(argv, timeout=1200, env=settings.uv_environment(os.environ), umask=0o022)

    return _cached("ray", (os.path.realpath(_PYTHON), TOOLS.read_text()), install)


def install_product(folder: Path) -> None:
    """Put this checkout's package in a folder, with what it needs on the system's Python other than Ray."""
    settings, checkout = read_pip_settings(), LOCK.parent
    needs = tomllib.loads((checkout / "pyproject.toml").read_text())["project"]["dependencies"]
    argv = [
        *(uv.find_uv_bin(), "pip", "install", "--quiet", "--only-binary=:all:", *settings.uv_flags()),
        *("--python", _PYTHON, "--target", folder, "--link-mode=copy", "--constraints", LOCK),
        *(need for need in needs if not need.startswith("ray")),
    ]
    run(argv, timeout=600, env=settings.uv_environment(os.environ), umask=0o022)
    shutil.copytree(checkout / "orchestrator", folder / "orchestrator")


def remove() -> None:
    if _CACHE.exists():
        shutil.rmtree(_CACHE)


def _cached(name: str, inputs: object, make: Callable[[Path], None]) -> Path:
    _CACHE.mkdir(exist_ok=True)
    _CACHE.chmod(0o755)
    folder = _CACHE / f"{name}-{digest(inputs)}"
    with FileLock(f"{folder}.lock"):
        if not (folder / "finished").exists():
            say(f"fetching {name} into {folder}")
            shutil.rmtree(folder, ignore_errors=True)
            make(folder)
            (folder / "finished").touch()
    return folder
