"""A node's folder on its host. It holds the node's record, the node program and the logs.

The hosts hold the truth: a cluster is found again from these folders, with no state on the controller.
"""

import functools
import io
import json
import marshal
import os
import struct
import tarfile
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources
from importlib.machinery import SourceFileLoader
from importlib.util import MAGIC_NUMBER, cache_from_source
from pathlib import Path

from orchestrator.errors import BedError
from orchestrator.hosts import private
from orchestrator.hosts.shell import Shell
from orchestrator.node.files import Files
from orchestrator.node.masks import secrets_in_copy
from orchestrator.node.protocol import NodeRecord
from orchestrator.secrets import MIN_LENGTH, is_secret, secrets_in

RECORD_FORMAT = 1
_LABELLED = ("format", "topology", "cluster", "node", "kind", "owner", "since", "origin", "python", "ray_temp")

LOCAL = "/var/tmp/orchestrator-"
"""With the account's uid, this is our folder on a local disk. A node's folder in it has a link at the usual place."""

_CREATE = """set -e
folder=$1 home=$2 hub=$3 disk=$4
shift 4
real=$folder
if [ "$disk" ]; then
    real=$disk/${folder##*/}
    mkdir -m 700 "$disk" 2>/dev/null || true
    if [ -L "$disk" ] || [ ! -d "$disk" ] || [ ! -O "$disk" ]; then
        echo "$disk is not a folder of this account. Remove it, or set ORCHESTRATOR_HOME to a local disk." >&2
        exit 1
    fi
fi
mkdir -p "$hub" "$home"
umask 077
trap '[ -s "$folder/node.json" ] || rm -rf "$folder" "$real"' EXIT
mkdir -p "${folder%/*}" "$real"
[ -z "$disk" ] || ln -s "$real" "$folder"
chmod 700 "$folder"
tar -xmof - -C "$folder"
: >"$folder/supervisor.log"
for path do [ ! -e "$path" ] || printf '%s\\n' "$path"; done
"""

_ARCHIVE = """cd "$1" 2>/dev/null || exit 0
set --
for path in masks.json supervisor.log jobs ray/session_2*/logs; do [ -e "$path" ] && set -- "$@" "$path"; done
[ $# -gt 0 ] || exit 0
tar -cf - "$@" || [ $? = 1 ]  # GNU tar gives 1 for a log that grew while it was read.
"""

_DELETE = f"""set -e
[ "$(readlink "$2" || true)" != "$1/ray" ] || rm -f "$2"
disk={LOCAL}$(id -u)
[ -L "$disk" ] || [ ! -O "$disk" ] || rm -rf "$disk/$(basename "$1")"
rm -rf "$1"
rmdir "${{1%/*}}" 2>/dev/null || true
"""


@dataclass(frozen=True)
class NodeFolder:
    shell: Shell
    path: str
    record: NodeRecord

    def create(self, home: str, hub: str, look_for: Sequence[str], disk: str = "") -> list[str]:
        """Also makes the lasting folders. Returns those of the paths in `look_for` that exist on the host.

        With `disk`, the folder is made in there, and its path is a link to it.
        """
        args = (self.path, home, hub, disk, *look_for)
        return self.shell.script(f"create {self.path}", _CREATE, *args, stdin=self.archive()).splitlines()

    def archive(self) -> bytes:
        """Pack the node program and the record, which goes last, so that a folder which has one is complete."""
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w") as tar:
            for name, data in {**_node_program(), "node.json": json.dumps(self.record).encode()}.items():
                entry = tarfile.TarInfo(name)
                entry.size = len(data)
                tar.addfile(entry, io.BytesIO(data))
        return archive.getvalue()

    @property
    def label(self) -> dict[str, object]:
        """The node's processes or container carry this, so that they are found even if the folder is deleted."""
        return {key: value for key, value in self.record.items() if key in _LABELLED}

    def save_logs(self, destination: Path) -> None:
        """Copy the logs to the controller, masked and private. This needs neither the supervisor nor the secrets."""
        private.make_folder(destination)
        packed = destination / "logs.tar"
        try:
            self._copy(packed, destination)
        finally:
            packed.unlink(missing_ok=True)
            copies = Files(str(destination))
            guessed = set() if "origin" in self.record else _likely_secrets(destination)
            copies.secrets = frozenset(secrets_in_copy(str(destination)) | guessed)
            copies.mask_in_place(["**"])
            private.close_to_others(destination)

    def _copy(self, packed: Path, destination: Path) -> None:
        with packed.open("wb") as file:
            result = self.shell.run(["sh", "-c", _ARCHIVE, "sh", self.path], on_stdout=file.write, timeout=60)
        if result.status:
            raise BedError(f"{self.shell.name}: could not copy the logs in {self.path}: {result.stderr}")
        if packed.stat().st_size:
            with tarfile.open(packed) as tar:
                for member in tar:
                    if member.isfile() and not member.name.startswith("/") and ".." not in member.name.split("/"):
                        (destination / member.name).parent.mkdir(parents=True, exist_ok=True)
                        tar.makefile(member, str(destination / member.name))

    def delete(self) -> None:
        self.shell.script(f"remove {self.path}", _DELETE, self.path, self.record.get("ray_temp", ""), timeout=120)


def delete_stub(shell: Shell, path: str) -> None:
    """Delete a folder that had no whole record, unless a start that was under way has finished it since."""
    shell.script(f"remove {path}", '[ "$(tail -c 1 "$1/node.json" 2>/dev/null)" != } ] || exit 0\n' + _DELETE, path, "")


def _likely_secrets(folder: Path) -> set[bytes]:
    """Return this shell's secrets and all that the logs show to be one, for a node that wrote no masks."""
    found = {os.fsencode(value) for name, value in os.environ.items() if is_secret(name) and len(value) >= MIN_LENGTH}
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            while text := b"".join(file.readlines(1 << 20)):
                found.update(map(os.fsencode, secrets_in(os.fsdecode(text))))
    return found


@functools.cache
def _node_program() -> dict[str, bytes]:
    root = Path(str(resources.files("orchestrator.node")))
    files = {}
    for path in sorted(root.rglob("*.py")):
        files[f"node/{path.relative_to(root)}"] = path.read_bytes()
        if (cached := Path(cache_from_source(str(path)))).exists() and cached.is_relative_to(root):
            files[f"node/{cached.relative_to(root)}"] = _bytecode(path)
    return files


def _bytecode(source: Path) -> bytes:
    """Return a .pyc file, which spares a node with our Python release 0.1 s of compiling.

    Flag 1 means that the source's time is not compared.
    """
    code = SourceFileLoader("node", str(source)).get_code("node")
    return MAGIC_NUMBER + struct.pack("<I8x", 1) + marshal.dumps(code)
