"""Download files of a Hub repository into this host's cache. This module is run alone, and imports no other of ours.

The job, with any token, is one line of JSON on standard input, and the download stops when that input closes.
Each line of output is a `Report`.
"""

from __future__ import annotations

import errno
import fcntl
import hashlib
import http.client
import json
import os
import shutil
import sys
import threading
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from pathlib import Path
from typing import IO, NoReturn, TypedDict
from urllib.parse import urlsplit

_STREAMS = 8
_PROBE_S = 20
_SILENCE_S = 60
_PAUSES_S = (0.1, 2, 10, 30, 60)
_LONGEST_PAUSE_S = 300
_CHUNK = 1 << 20
_OF_THE_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EPERM, errno.EROFS, errno.EIO)
_telling = threading.Lock()


class Blob(TypedDict):
    name: str
    """The sha256 of a large file, or else the file's git id."""
    size: int
    url: str
    damaged: bool
    links: list[str]
    """Its places in the snapshot, from the repository's folder."""


class Job(TypedDict):
    folder: str
    staging: str
    ledger: str
    blobs: list[Blob]
    token: str | None
    needs_proxy: bool


class Report(TypedDict, total=False):
    held: int
    waiting: bool
    unreachable: str
    failed: str


class _Redirects(urllib.request.HTTPRedirectHandler):
    """The Hub sends large files to a CDN, which must not get the token."""

    http_error_308 = urllib.request.HTTPRedirectHandler.http_error_302

    def redirect_request(
        self, req: urllib.request.Request, fp: IO[bytes], code: int, msg: str, headers: object, newurl: str
    ) -> urllib.request.Request:
        same = urlsplit(newurl)[:2] == urlsplit(req.full_url)[:2]
        return urllib.request.Request(
            newurl, headers={k: v for k, v in req.headers.items() if same or k != "Authorization"}
        )


class _Download:
    def __init__(self, job: Job) -> None:
        self.job, self.folder = job, Path(job["folder"])
        self.staging = self.folder / job["staging"]
        self.held = {blob["name"]: 0 for blob in job["blobs"]}
        self.waiting = False

    def run(self) -> None:
        if lacking := [blob for blob in self.job["blobs"] if self._lacks(blob)]:
            self._probe(max(lacking, key=lambda blob: blob["size"]))
        for folder in (self.folder / "blobs", Path(self.job["ledger"]).parent):
            folder.mkdir(parents=True, exist_ok=True)
        lock = os.open(self.folder / ".orchestrator.lock", os.O_RDWR | os.O_CREAT, 0o666)
        self.waiting = True
        with suppress(OSError):  # Some network file systems have no locks.
            fcntl.flock(lock, fcntl.LOCK_EX)
        self.waiting = False
        self.staging.mkdir(exist_ok=True)
        pool = ThreadPoolExecutor(_STREAMS)
        for done in as_completed([pool.submit(self._provide, blob) for blob in self.job["blobs"]]):
            done.result()
        shutil.rmtree(self.staging, ignore_errors=True)

    def _lacks(self, blob: Blob) -> bool:
        return blob["damaged"] or not (self.folder / "blobs" / blob["name"]).is_file()

    def _probe(self, blob: Blob) -> None:
        """Ask for a byte of the largest file, since a firewall may admit the Hub but not its CDN."""
        if self.job["needs_proxy"] and "https" not in urllib.request.getproxies():
            _end({"unreachable": "it has no default route and no proxy"})
        deadline = threading.Timer(_PROBE_S, _end, [{"unreachable": f"no answer in {_PROBE_S} s"}])
        deadline.start()
        try:
            self._open(blob, "0-0").close()
        except (OSError, http.client.HTTPException) as error:
            if not (isinstance(error, urllib.error.HTTPError) and _is_passing(error)):
                _end({"unreachable": _reason(error)})
        deadline.cancel()

    def _open(self, blob: Blob, span: str) -> http.client.HTTPResponse:
        headers = {"User-Agent": "orchestrator"} | ({"Range": f"bytes={span}"} if span and blob["size"] else {})
        if self.job["token"]:
            headers["Authorization"] = f"Bearer {self.job['token']}"
        request = urllib.request.Request(blob["url"], headers=headers)
        reply: http.client.HTTPResponse = urllib.request.build_opener(_Redirects).open(request, timeout=_SILENCE_S)
        return reply

    def _provide(self, blob: Blob) -> None:
        path = self.folder / "blobs" / blob["name"]
        if self._lacks(blob):
            part = self.staging / blob["name"]
            self._fetch(blob, part)
            digest = _verified(blob, part)
            part.replace(path)
            seconds, fraction = divmod(path.stat().st_mtime_ns, 10**9)
            self._record("wrote", f"{digest} {blob['size']} {seconds}.{fraction:09}", f"blobs/{blob['name']}")
        self.held[blob["name"]] = blob["size"]
        for name in blob["links"]:
            link = self.folder / name
            text = os.path.relpath(path, link.parent)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.unlink(missing_ok=True)
            link.symlink_to(text)
            self._record("linked", text, name)

    def _fetch(self, blob: Blob, part: Path) -> None:
        """Try again for as long as each few tries get further."""
        part.touch()
        pauses, furthest = list(_PAUSES_S), part.stat().st_size
        while (start := part.stat().st_size) < blob["size"]:
            if start > furthest:
                pauses, furthest = list(_PAUSES_S), start
            try:
                self._continue(blob, part, start)
            except (OSError, http.client.HTTPException) as error:
                if not (pauses and _is_passing(error)):
                    _end({"failed": f"{os.path.basename(blob['links'][0])}: {_reason(error)}"})
                asked = str(error.headers.get("Retry-After")) if isinstance(error, urllib.error.HTTPError) else ""
                time.sleep(max(pauses.pop(0), min(int(asked), _LONGEST_PAUSE_S) if asked.isdecimal() else 0))

    def _continue(self, blob: Blob, part: Path, start: int) -> None:
        with self._open(blob, f"{start}-" if start else "") as reply, part.open("r+b") as file:
            file.seek(start if reply.status == 206 else 0)
            while (left := blob["size"] - file.tell()) > 0:
                if not (data := reply.read1(min(left, _CHUNK))):
                    raise ConnectionError("the reply was cut short")
                file.write(data)
                self.held[blob["name"]] = file.tell()

    def _record(self, *fields: str) -> None:
        """Add to the ledger by which the controller knows our files, and notices damage to them."""
        with _telling, open(self.job["ledger"], "ab") as ledger:
            ledger.write(b"".join(os.fsencode(field) + b"\0" for field in fields))


def _verified(blob: Blob, part: Path) -> str:
    """Return the file's sha256, if it is the file that the Hub listed."""
    sha256, git = hashlib.sha256(), hashlib.sha1(b"blob %d\0" % blob["size"], usedforsecurity=False)
    digests = [sha256] if len(blob["name"]) == 64 else [sha256, git]
    with part.open("rb") as file:
        while data := file.read(_CHUNK):
            for digest in digests:
                digest.update(data)
    if digests[-1].hexdigest() != blob["name"]:
        part.unlink()
        _end({"failed": f"{os.path.basename(blob['links'][0])} arrived with the wrong checksum"})
    return sha256.hexdigest()


def _is_passing(error: Exception) -> bool:
    if isinstance(error, urllib.error.HTTPError):
        return error.code in (408, 429) or error.code >= 500
    return getattr(error, "errno", None) not in _OF_THE_DISK


def _reason(error: Exception) -> str:
    if isinstance(error, urllib.error.HTTPError):
        return f"HTTP status {error.code}"
    return str(getattr(error, "reason", None) or error) or type(error).__name__


def _tell(report: Report) -> None:
    os.write(1, json.dumps(report).encode() + b"\n")


def _end(report: Report) -> NoReturn:
    """Exit with every thread, wherever it waits."""
    with _telling, suppress(OSError):
        _tell(report)
    os._exit(1)


def main() -> None:
    download = _Download(json.loads(sys.stdin.buffer.readline()))

    def stop_with_input() -> None:
        with suppress(OSError):
            os.read(0, 1)
        os._exit(1)

    def report() -> None:
        with suppress(OSError):
            while True:
                _tell({"held": sum(download.held.values()), "waiting": download.waiting})
                time.sleep(0.25)
        os._exit(1)

    for work in (stop_with_input, report):
        threading.Thread(target=work, daemon=True).start()
    try:
        download.run()
    except Exception as error:
        _end({"failed": _reason(error)})
    os._exit(0)


if __name__ == "__main__":
    main()
