"""A bundle's tar.gz: written to the same bytes each time, and read as a stranger's file."""

import gzip
import os
import shutil
import stat
import tarfile
import unicodedata
import zlib
from contextlib import suppress
from pathlib import Path

from orchestrator.errors import InputError
from orchestrator.store.files import draft_of
from orchestrator.store.tarstream import ArchiveError, Member, TarStream

MAX_PACKED = 512 * 2**20
MAX_UNPACKED = 2 * 2**30
MAX_MEMBERS = 50_000
MAX_NAME = 1024
MAX_PART = 255
MAX_DEPTH = 32

_AGAIN = "Download it again, or ask its sender for the file that `orchestrator report` wrote."
_OTHER_FORMATS = {
    b"PK\3\4": "is a zip file, not a tar.gz. Unzip it, and give the repro.tar.gz inside.",
    b"\xfd7zXZ\0": "is packed with xz, not gzip. Unpack it with `xz -d`, and give the result.",
    b"BZh": "is packed with bzip2, not gzip. Unpack it with `bzip2 -d`, and give the result.",
    b"\x28\xb5\x2f\xfd": "is packed with zstd, not gzip. Unpack it with `zstd -d`, and give the result.",
    b"version https://git-lfs": "is a Git LFS pointer, not the bundle. Fetch it with `git lfs pull`.",
}


def write_archive(path: Path, folder: Path, top: str = "repro") -> None:
    """Pack the regular files under `folder` as `top/...`. Links are left out."""
    draft = draft_of(path)
    ours = (path.resolve(), draft.resolve())
    folder = folder.resolve(strict=True)
    files = [file for file in folder.rglob("*") if stat.S_ISREG(file.lstat().st_mode) and file not in ours]
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with (
            draft.open("wb") as raw,
            gzip.GzipFile(filename="", mode="wb", fileobj=raw, compresslevel=6, mtime=0) as packed,
            tarfile.open(fileobj=packed, mode="w", format=tarfile.PAX_FORMAT, encoding="utf-8") as tar,
        ):
            for name in sorted(file.relative_to(folder).as_posix() for file in files):
                with (folder / name).open("rb") as source:
                    status = os.fstat(source.fileno())
                    member = tarfile.TarInfo(f"{top}/{name}")
                    member.size, member.mode = status.st_size, _mode(status.st_mode)
                    tar.addfile(member, source)
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def read_archive(path: Path, into: Path, top: str = "repro") -> None:
    """Unpack into an empty or new folder, without the top folder. Nothing is written until all has been checked."""
    try:
        packed = _is_packed(path)
        if into.exists() and (not into.is_dir() or any(into.iterdir())):
            raise InputError(f"{into}: is not an empty folder. Choose a new one.")
        _read(path, packed, top, None)
    except OSError as error:
        raise InputError(f"{error.filename or path}: cannot be read: {error.strerror}. Check the path.") from None
    existed = into.exists()
    try:
        into.mkdir(parents=True, exist_ok=True)
        _read(path, packed, top, into)
    except BaseException as error:
        with suppress(OSError):
            _empty(into)
            if not existed:
                into.rmdir()
        if isinstance(error, OSError):
            raise InputError(f"{into}: cannot hold the bundle: {error.strerror}. Choose another folder.") from None
        raise


def _is_packed(path: Path) -> bool:
    """True for gzip, False for the plain tar that a browser may leave."""
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise InputError(f"{path}: is not a file. Give a bundle's repro.tar.gz.")
    with path.open("rb") as file:
        head = file.read(512)
    packed = head.startswith(b"\x1f\x8b")
    if packed or head[257:262] == b"ustar":
        limit = MAX_PACKED if packed else MAX_UNPACKED
        if status.st_size > limit:
            raise InputError(f"{path}: is larger than {limit // 2**20} MiB. Ask its sender for a smaller bundle.")
        return packed
    for magic, problem in _OTHER_FORMATS.items():
        if head.startswith(magic):
            raise InputError(f"{path}: {problem}")
    if b"<html" in head.lower() or b"<!doctype html" in head.lower():
        raise InputError(f"{path}: is an HTML page, not the bundle. Download the file itself; that may need a login.")
    raise InputError(f"{path}: is {'not a tar.gz file' if head else 'empty'}. {_AGAIN}")


def _read(path: Path, packed: bool, top: str, into: Path | None) -> None:
    """Check every member, and with `into` write it too."""
    try:
        with gzip.open(path) if packed else path.open("rb") as file:
            stream = TarStream(file, MAX_UNPACKED, MAX_MEMBERS)
            tree = _Tree()
            for member in stream:
                parts = _parts(member, top)
                if not parts:
                    continue
                tree.add(parts, member)
                if into and not member.is_folder:
                    target = into.joinpath(*parts)
                    target.parent.mkdir(parents=True, exist_ok=True)
                    with target.open("xb") as output:
                        output.writelines(stream.content())
                    target.chmod(_mode(member.mode))
            if not tree.files:
                raise ArchiveError(f"holds no files under {top}/")
    except ArchiveError as error:
        raise InputError(f"{path}: {error}. {_AGAIN}") from None
    except EOFError:
        raise InputError(f"{path}: is truncated. {_AGAIN}") from None
    except (gzip.BadGzipFile, zlib.error):
        raise InputError(f"{path}: is corrupt. {_AGAIN}") from None


def _parts(member: Member, top: str) -> list[str]:
    """The member's path below `top`. Empty for one that is passed over."""
    name = member.name
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if any(unicodedata.category(character) in ("Cc", "Cf", "Cs") for character in name if not " " <= character <= "~"):
        raise member.refused("has a control character or a stray byte in its name")
    if len(name.encode()) > MAX_NAME or any(len(part.encode()) > MAX_PART for part in parts):
        raise member.refused("has too long a name")
    if len(parts) > MAX_DEPTH:
        raise member.refused(f"is more than {MAX_DEPTH} folders deep")
    if name.startswith("/"):
        raise member.refused("is an absolute path")
    if ".." in parts:
        raise member.refused("leads out of its folder")
    if "\\" in name:
        raise member.refused("has a backslash in its name")
    if parts and (parts[-1].startswith("._") or parts[-1] == ".DS_Store"):
        return []
    if member.is_folder and parts in ([], [top]):
        return []
    if len(parts) < 2 or parts[0] != top:
        raise member.refused(f"is outside {top}/")
    return parts[1:]


class _Tree:
    """The paths so far. Folders are counted too, since a deep name makes many without an entry for any."""

    def __init__(self) -> None:
        self.files = 0
        self._entries: dict[tuple[int, str], tuple[int, bool]] = {}
        """By the parent's number and the name: the entry's own number, and whether it is a folder."""

    def add(self, parts: list[str], member: Member) -> None:
        parent = 0
        for depth, part in enumerate(parts, 1):
            is_folder = member.is_folder or depth < len(parts)
            earlier = self._entries.get((parent, part))
            if earlier and not (earlier[1] and is_folder):
                raise member.refused(
                    "uses one name for a file and a folder" if earlier[1] or is_folder else "is there twice"
                )
            parent, _ = self._entries.setdefault((parent, part), (len(self._entries) + 1, is_folder))
        self.files += not member.is_folder
        if len(self._entries) > MAX_MEMBERS:
            raise ArchiveError(f"holds more than {MAX_MEMBERS} files and folders")


def _mode(mode: int) -> int:
    return 0o755 if mode & 0o111 else 0o644


def _empty(folder: Path) -> None:
    for entry in folder.iterdir():
        if entry.is_dir():
            shutil.rmtree(entry)
        else:
            entry.unlink()
