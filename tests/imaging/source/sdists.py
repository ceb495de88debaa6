"""Files from vLLM's sdists. pip would run the build to read an sdist's metadata, so the index is read directly."""

import base64
import html
import os
import re
import shutil
import ssl
import tarfile
import tempfile
import urllib.request
from pathlib import Path
from urllib.parse import unquote, urljoin, urlsplit

from orchestrator.imaging.pip_settings import read_pip_settings


def sdist_files(version, names):
    """Each name's bytes."""
    cache = Path(tempfile.gettempdir(), f"orchestrator-sdists-{os.getuid()}")
    cache.mkdir(mode=0o700, exist_ok=True)
    archive = cache / f"vllm-{version}.tar.gz"
    if not archive.exists():
        with _download(archive.name) as stream, tempfile.NamedTemporaryFile(dir=cache, delete=False) as part:
            shutil.copyfileobj(stream, part)
        os.replace(part.name, archive)
    with tarfile.open(archive) as tar:
        return {name: tar.extractfile(f"vllm-{version}/{name}").read() for name in names}


def _download(name):
    settings = read_pip_settings()
    indexes = [] if settings.no_index else [settings.index_url or _pips_index(), *settings.extra_index_urls]
    for page in [*settings.find_links, *(f"{index.rstrip('/')}/vllm/" for index in indexes)]:
        try:
            if page.startswith("file:"):
                folder = Path(unquote(urlsplit(page).path))
                if (folder / name).exists():
                    return (folder / name).open("rb")
                page = (folder / "index.html").as_uri()
            with _open(page, settings) as listing:
                links = re.findall(r'href="([^"#]*)', listing.read().decode())
        except OSError:
            continue
        for link in map(html.unescape, links):
            if urlsplit(link).path.rpartition("/")[2] == name:
                return _open(urljoin(page, link), settings)
    raise LookupError(f"{name} is in none of the places that pip's settings name")


def _pips_index():
    from pip._internal.models.index import PyPI

    return PyPI.simple_url


def _open(url, settings):
    context = ssl.create_default_context(cafile=settings.cert or None)
    if settings.client_cert:
        context.load_cert_chain(settings.client_cert)
    proxies = dict.fromkeys(("http", "https"), settings.proxy) if settings.proxy else None
    handlers = urllib.request.HTTPSHandler(context=context), urllib.request.ProxyHandler(proxies)
    login = urlsplit(url).netloc.rpartition("@")[0]
    request = urllib.request.Request(url.replace(f"{login}@", "", 1) if login else url, headers={"Accept": "text/html"})
    if login:
        request.add_unredirected_header("Authorization", "Basic " + base64.b64encode(unquote(login).encode()).decode())
    return urllib.request.build_opener(*handlers).open(request, timeout=float(settings.timeout or 60))
