"""pip's settings, in the form that uv takes. Only the standard library: scripts/setup uses this before any install.

`pip config list` cannot serve: it sorts the files by name, which loses their order of precedence.
"""

import configparser
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from orchestrator.errors import InputError
from orchestrator.text import decode

_ALIASES = {"default-timeout": "timeout", "pypi-url": "index-url"}


@dataclass(frozen=True)
class PipSettings:
    """Where packages come from. URLs may hold credentials, so they stay out of the repr."""

    index_url: str = field(default="", repr=False)
    extra_index_urls: tuple[str, ...] = field(default=(), repr=False)
    find_links: tuple[str, ...] = field(default=(), repr=False)
    proxy: str = field(default="", repr=False)
    no_index: bool = False
    trusted_hosts: tuple[str, ...] = ()
    cert: str = ""
    client_cert: str = ""
    timeout: str = ""

    def uv_flags(self) -> list[str]:
        """The settings for which uv has no variable."""
        return ["--no-index"] if self.no_index else []

    def uv_environment(self, environ: Mapping[str, str]) -> dict[str, str]:
        """`environ` plus these settings: unlike argv, other users cannot read it. The user's own UV_* values win."""
        defaults = {
            "UV_INDEX_URL": self.index_url,
            "UV_EXTRA_INDEX_URL": " ".join(self.extra_index_urls),
            "UV_FIND_LINKS": ",".join(link.replace(",", "%2C") for link in self.find_links),
            "UV_INSECURE_HOST": " ".join(self.trusted_hosts),
            "UV_HTTP_TIMEOUT": self.timeout.partition(".")[0],
            # Like pip, look at every index, not only the first that knows the name.
            "UV_INDEX_STRATEGY": "unsafe-best-match" if self.extra_index_urls else "",
        }
        overrides = {
            "SSL_CERT_FILE": self.cert,
            "SSL_CLIENT_CERT": self.client_cert,
            "HTTP_PROXY": self.proxy,
            "HTTPS_PROXY": self.proxy,
        }
        return {**_filled(defaults), **environ, **_filled(overrides)}


def read_pip_settings(environ: Mapping[str, str] = os.environ) -> PipSettings:
    """What `pip install` would use: its files, with [install] over [global], and then PIP_* variables."""
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    for path in _config_files(environ):
        parser = _parse(path)
        for name, section in sections.items():
            if parser.has_section(name):
                section.update({_option(key): value for key, value in parser.items(name)})
    variables = {_option(key[4:]): value for key, value in environ.items() if key.startswith("PIP_")}
    values = {**_filled(sections["global"]), **_filled(sections["install"]), **_filled(variables)}

    def words(option: str) -> list[str]:
        return values.get(option, "").split()

    def file(option: str) -> str:
        return os.path.abspath(os.path.expanduser(values[option])) if option in values else ""

    return PipSettings(
        index_url=_url(values["index-url"]) if "index-url" in values else "",
        extra_index_urls=_present(words("extra-index-url")),
        find_links=_present(words("find-links")),
        proxy=values.get("proxy", ""),
        no_index=values.get("no-index", "").lower() in {"1", "y", "yes", "t", "true", "on"},
        trusted_hosts=tuple(words("trusted-host")),
        cert=file("cert"),
        client_cert=file("client-cert"),
        timeout=values.get("timeout", ""),
    )


def _config_files(environ: Mapping[str, str]) -> list[Path]:
    """Lowest priority first."""
    chosen = environ.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return []
    files = [Path(folder, "pip/pip.conf") for folder in (environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")]
    files.append(Path("/etc/pip.conf"))
    if not (chosen and os.path.exists(chosen)):
        home = Path(environ.get("HOME") or Path.home())
        files += [home / ".pip/pip.conf", Path(environ.get("XDG_CONFIG_HOME") or home / ".config", "pip/pip.conf")]
    files.append(Path(sys.prefix, "pip.conf"))
    return [*files, Path(chosen)] if chosen else files


def _parse(path: Path) -> configparser.RawConfigParser:
    parser = configparser.RawConfigParser()
    try:
        with suppress(OSError):
            parser.read_string(decode(path.read_bytes(), path))
    except configparser.Error as error:
        # The parser's message quotes the line, which may hold a password.
        raise InputError(
            f"{path}: pip's settings cannot be read ({type(error).__name__}). `pip config list` shows what to fix."
        ) from None
    return parser


def _option(key: str) -> str:
    name = key.lower().replace("_", "-").removeprefix("--")
    return _ALIASES.get(name, name)


def _filled(values: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in values.items() if value}


def _url(location: str) -> str:
    if "://" in location or location.startswith("file:"):
        return location
    return Path(os.path.abspath(os.path.expanduser(location))).as_uri()


def _present(locations: list[str]) -> tuple[str, ...]:
    """pip passes over a folder that does not exist, where uv would stop."""
    urls = map(_url, locations)
    return tuple(url for url in urls if not url.startswith("file:") or os.path.exists(unquote(urlsplit(url).path)))
