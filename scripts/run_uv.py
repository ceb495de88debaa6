"""Runs uv with pip's settings, first fetching the locked uv if this environment has none. Standard library only."""

import base64
import hashlib
import html
import io
import os
import platform
import re
import shutil
import ssl
import subprocess
import sys
import tempfile
import urllib.request
import zipfile
from pathlib import Path
from urllib.parse import unquote, urljoin, urlsplit

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from orchestrator.errors import InputError  # noqa: E402
from orchestrator.imaging.pip_settings import PipSettings, read_pip_settings  # noqa: E402


def locked_uv() -> str:
    """uv's entry in the lock file, with its hashes."""
    lock = (ROOT / "requirements.lock").read_text(encoding="utf-8")
    return next(re.finditer(r"^uv==(.*\\\n)*.*", lock, re.MULTILINE))[0]


def with_pip(scratch: Path) -> Path | None:
    """The uv wheel, by way of the base Python's pip, or of the copy that its ensurepip carries."""
    base = os.path.realpath(sys.executable)
    pip = [base, "-m", "pip"]
    if subprocess.run([*pip, "--version"], capture_output=True).returncode:
        if subprocess.run([base, "-m", "venv", scratch / "pip"], capture_output=True).returncode:
            return None
        pip[0] = str(scratch / "pip/bin/python")
    (scratch / "uv.txt").write_text(locked_uv(), encoding="utf-8")
    options = ["--quiet", "--disable-pip-version-check", "--only-binary=:all:", "--no-deps", "--dest", str(scratch)]
    environment = {**os.environ, "PIP_REQUIRE_VIRTUALENV": "0"}
    done = subprocess.run(
        [*pip, "download", *options, "-r", scratch / "uv.txt"], env=environment, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(f"{done.stderr}pip could not fetch uv. Check the network and `pip config list`, or put uv on PATH.")
    return next(scratch.glob("uv-*.whl"))


def fetch(url: str, settings: PipSettings, index: str) -> tuple[bytes, str]:
    """The body and final address of `url`. The index's login goes only to the index's own host."""
    parts, login = urlsplit(url), urlsplit(index)
    host = parts.netloc.rpartition("@")[2]
    request = urllib.request.Request(parts._replace(netloc=host).geturl())
    if login.username and (parts.scheme, host) == (login.scheme, login.netloc.rpartition("@")[2]):
        secret = base64.b64encode(unquote(f"{login.username}:{login.password or ''}").encode()).decode()
        request.add_unredirected_header("Authorization", f"Basic {secret}")
    context = ssl.create_default_context(cafile=settings.cert or None)
    proxies = {"http": settings.proxy, "https": settings.proxy} if settings.proxy else None
    opener = urllib.request.build_opener(
        urllib.request.HTTPSHandler(context=context), urllib.request.ProxyHandler(proxies)
    )
    with opener.open(request, timeout=60) as response:
        return response.read(), response.url


def without_pip(settings: PipSettings) -> bytes:
    """The uv wheel straight from pip's configured sources, for a Python that has neither pip nor ensurepip."""
    entry = locked_uv()
    version = re.findall(r"==([\w.]+)", entry)[0]
    wanted = re.compile(rf"uv-{re.escape(version)}-.*manylinux.*_{platform.machine()}[\w.]*\.whl")
    indexes = [] if settings.no_index else list(filter(None, [settings.index_url, *settings.extra_index_urls]))
    problem = f"pip's configured sources have no uv {version} for this machine"
    for source in [*settings.find_links, *(f"{index.rstrip('/')}/uv/" for index in indexes)]:
        try:
            folder = Path(unquote(urlsplit(source).path))
            if source.startswith("file:") and folder.is_dir() and not (folder / "index.html").exists():
                links = [path.as_uri() for path in folder.iterdir()]
            else:
                local = source.startswith("file:") and folder.is_dir()
                page, address = fetch((folder / "index.html").as_uri() if local else source, settings, source)
                found = re.findall(r"""href=["']([^"'#]+)""", page.decode())
                links = [urljoin(address, html.unescape(link)) for link in found]
            for link in filter(wanted.search, links):
                wheel, _ = fetch(link, settings, source)
                if f"sha256:{hashlib.sha256(wheel).hexdigest()}" in entry:
                    return wheel
                problem = "the uv wheel on offer does not match the hashes in requirements.lock"
        except OSError as error:
            problem = f"uv could not be fetched ({error})"
    sys.exit(f"{sys.executable} has no pip, and {problem}. Put uv on PATH, or install python3-venv.")


def find_uv(settings: PipSettings, scratch: Path) -> str:
    own = Path(sys.executable).with_name("uv")
    found = str(own) if own.exists() else shutil.which("uv")
    # A version manager's shim is on PATH even when it has nothing to run.
    if found and subprocess.run([found, "--version"], capture_output=True).returncode == 0:
        return found
    wheel = with_pip(scratch)
    with zipfile.ZipFile(wheel or io.BytesIO(without_pip(settings))) as archive:
        binary = scratch / "uv"
        binary.write_bytes(archive.read(next(name for name in archive.namelist() if name.endswith("/scripts/uv"))))
    binary.chmod(0o755)
    return str(binary)


def main(arguments: list[str]) -> int:
    try:
        settings = read_pip_settings()
    except InputError as error:
        sys.exit(str(error))
    with tempfile.TemporaryDirectory(dir=sys.prefix) as scratch:
        argv = [find_uv(settings, Path(scratch)), *arguments, *settings.uv_flags()]
        return subprocess.run(argv, env=settings.uv_environment(os.environ)).returncode


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
