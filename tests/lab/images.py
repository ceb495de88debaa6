"""The lab's images, made without a registry from this machine's apt and pip sources, and cached by content."""

import os
import platform
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import uv

from orchestrator.imaging.pip_settings import read_pip_settings
from tests.lab.commands import LabError, digest, docker, each, piped_to_docker, run, say

BASE = "orchestrator-lab/base:latest"
RAY = "orchestrator-lab/ray:latest"
HOST = "orchestrator-lab/host:latest"
PAUSE = "orchestrator-lab/pause:latest"
FAKE_ENGINE = "orchestrator-lab/fake-engine:latest"

_HERE = Path(__file__).parent
TOOLS = _HERE.parents[1] / "images" / "tools.txt"
LOCK = _HERE.parents[1] / "requirements.lock"
_COMMON = ("python3", "python3-venv", "libnuma1", "libgomp1")
_PACKAGES = {
    "base": (*_COMMON, "python-is-python3"),
    "system": (*_COMMON, "docker.io", "git", "iproute2", "iptables", "openssh-server", "procps", "tini"),
}


def build() -> str:
    """Builds what is missing, and returns a digest of all the images."""
    present = _present()
    base, system = (f"orchestrator-lab/{name}:{digest(_suite(), _PACKAGES[name])}" for name in _PACKAGES)
    ray_recipe = (_HERE / "ray.Dockerfile").read_text()
    ray = f"orchestrator-lab/ray:{digest(base, ray_recipe, TOOLS.read_text())}"
    host_files = [(path.name, path.read_bytes()) for path in sorted((_HERE / "host").iterdir())]
    host = f"orchestrator-lab/host:{digest(system, ray, host_files)}"

    def make(tag: str, how: Callable[[], object]) -> None:
        if tag not in present:
            say(f"building {tag}")
            how()

    def small_images() -> None:
        make(base, lambda: _bootstrap(base, _PACKAGES["base"]))
        make(ray, lambda: _add_ray(ray, base, ray_recipe))

    each(lambda job: job(), [small_images, lambda: make(system, lambda: _bootstrap(system, _PACKAGES["system"]))])
    make(host, lambda: _build(host, _HERE / "host", SYSTEM=system, RAY=ray))
    for tag, latest in {base: BASE, ray: RAY, host: HOST}.items():
        if tag not in present or present.get(latest) != present[tag]:
            docker("tag", tag, latest)
    ids = _present()
    return digest(ids[BASE], ids[RAY], ids[HOST])


def build_for_pods(fake_engine: Path) -> None:
    """Builds PAUSE and FAKE_ENGINE, which add little to the images of `build`."""
    for tag, target in {PAUSE: "pause", FAKE_ENGINE: "fake-engine"}.items():
        _build(tag, fake_engine, f"--file={_HERE / 'pods.Dockerfile'}", f"--target={target}", BASE=BASE, RAY=RAY)


def remove() -> None:
    if tags := _present():
        docker("rmi", *tags)


def _present() -> dict[str, str]:
    lines = docker("images", "--format", "{{.Repository}}:{{.Tag}} {{.ID}}", "orchestrator-lab/*").splitlines()
    return dict(line.split() for line in lines if "<none>" not in line)


def _suite() -> str:
    return platform.freedesktop_os_release().get("VERSION_CODENAME", "")


def _apt_source() -> str:
    listing = run(["apt-get", "indextargets", "--format", "$(ORIGIN)|$(RELEASE)|$(REPO_URI)"])
    components = {"Debian": "main", "Ubuntu": "main universe"}
    for origin, release, mirror in (line.split("|") for line in listing.splitlines()):
        if origin in components and release in (_suite(), "stable"):
            return f"deb {mirror} {_suite()} {components[origin]}"
    raise LabError(f"apt knows no Debian or Ubuntu mirror for `{_suite()}`. Run `apt-get update`.")


def _bootstrap(tag: str, packages: tuple[str, ...]) -> None:
    argv = [
        *("mmdebstrap", "--quiet", "--variant=minbase", f"--include={','.join(packages)}"),
        '--aptopt=Acquire::Retries "3"',
        "--dpkgopt=force-unsafe-io",
        *(f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "info", "locale")),
        *(_suite(), "-", _apt_source()),
    ]
    # Tagged only once whole: an archive that was cut short may still import.
    partial = f"{tag}-partial"
    path = "ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
    try:
        piped_to_docker(argv, "import", "--change", path, "--change", 'CMD ["sh"]', "-", partial)
        docker("tag", partial, tag)
    finally:
        docker("rmi", partial, check=False)


def _add_ray(tag: str, base: str, recipe: str) -> None:
    version = docker("run", "--rm", "--pull=never", "--network=none", base, "python3", "--version").split()[1]
    settings = read_pip_settings()
    context = Path(tempfile.mkdtemp(prefix="orchestrator-lab-build-"))
    try:
        argv = [
            *(uv.find_uv_bin(), "pip", "install", "--quiet", "--only-binary=:all:", *settings.uv_flags()),
            *("--python", sys.executable, "--python-version", version, "--target", context / "site"),
            *("--requirements", TOOLS, "--constraints", LOCK),
        ]
        run(argv, timeout=1200, env=settings.uv_environment(os.environ))
        (context / "Dockerfile").write_text(recipe)
        # Named, so that it can be removed: it would otherwise stay as an untagged image.
        _build(f"{tag}-staging", context, "--target=staging", BASE=base)
        _build(tag, context, BASE=base)
    finally:
        docker("rmi", f"{tag}-staging", check=False)
        shutil.rmtree(context)


def _build(tag: str, context: Path, *flags: str, **arguments: str) -> None:
    values = [f"--build-arg={name}={value}" for name, value in arguments.items()]
    docker("build", "--network=none", "--force-rm", "--tag", tag, *flags, *values, context, timeout=1200)
