"""One requirement as the user wrote it: a name, a URL or a local path."""

import hashlib
import os
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from orchestrator.errors import InputError

_LOCAL = re.compile(r"(?P<name>[\w.\[\],-]+\s*@\s*)?(?P<path>file:.*|[./~].*|[^@:]*(/[^:]*|\.whl|\.tar\.gz|\.zip))")
_BUILD_OUTPUT = re.compile(r"\..*|__pycache__|.*\.egg-info")


@dataclass(frozen=True)
class Requirement:
    line: str
    """For a requirements file. It may hold credentials."""
    identity: str
    """For a cache key: a local file's content in place of its path, and no credentials."""


def parse_requirement(text: str, place: str) -> Requirement:
    text = text.strip()
    if not text or text.startswith("-") or "\n" in text:
        raise InputError(
            f"{place}: {hide_credentials(text)!r} is not one requirement. "
            "Give a name, a URL or a path; options such as indexes belong in pip's own settings."
        )
    local = _LOCAL.fullmatch(text)
    if not local:
        return Requirement(text, _hide_logins(text))
    name, where = local["name"] or "", local["path"]
    where, extras = re.findall(r"^(.*?)(\[[\w, -]+\])?$", where)[0]
    path = Path(os.path.abspath(url_path(where) if where.startswith("file:") else os.path.expanduser(where)))
    try:
        digest = _digest(path)
    except OSError as error:
        raise InputError(f"{place}: cannot read {path}: {error.strerror}. Check the path.") from None
    except zipfile.BadZipFile:
        raise InputError(f"{place}: {path} is not a whole wheel. Download or build it again.") from None
    return Requirement(f"{name}{path.as_uri()}{extras}", f"{name}{path.name}{extras} {digest}")


def name_of(requirement: str) -> str:
    """Return the distribution's name. Of a file or a URL, it is the last part, which starts with the name."""
    named = re.match(r"\s*(\w[\w.-]*)\s*($|[\[<>=!~;@(])", requirement)
    text = named[1] if named else re.sub(r"(\.git)?(@[^/]*)?/*$", "", url_path(requirement)).rpartition("/")[2]
    return re.sub(r"[-_.]+", "-", text).lower()


def is_build_of(name: str, distribution: str) -> bool:
    """Whether the name is the distribution's own, or that of a build of it such as `nixl-cu12`."""
    return f"{name}-".startswith(f"{distribution}-")


def url_path(url: str) -> str:
    """Unlike `urlsplit`, it does not judge the host, so that a bad one gets the installer's own message."""
    return unquote(re.sub(r"^[\w+.-]+:(//[^/?#]*)?|[?#].*", "", url))


def hide_credentials(text: str) -> str:
    """`text` without the logins and query strings of its URLs."""
    return re.sub(r"(://[^\s?]+\?)[^\s`'\")]+", r"\1****", _hide_logins(text))


def _hide_logins(text: str) -> str:
    return re.sub(r"://[^/\s]+@", "://****@", text)


def _digest(path: Path) -> str:
    digest = hashlib.sha256()
    if path.is_dir():
        for folder, folders, files in os.walk(path):
            outputs = ("build", "dist") if Path(folder) == path else ()
            folders[:] = sorted(name for name in folders if name not in outputs and not _BUILD_OUTPUT.fullmatch(name))
            for file in (Path(folder, name) for name in sorted(files)):
                if file.is_file():
                    digest.update(os.fsencode(f"{file.relative_to(path)} {_file_digest(file)}\n"))
    elif path.suffix == ".whl":
        # The table of contents has a checksum of every member, and is a thousandth of the size.
        with zipfile.ZipFile(path) as archive:
            digest.update(repr([(item.filename, item.file_size, item.CRC) for item in archive.infolist()]).encode())
    else:
        return _file_digest(path)
    return digest.hexdigest()


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
