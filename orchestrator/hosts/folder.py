"""A node's folder on its host. It holds the node's record, the node program and the logs.

The hosts hold the truth: a cluster is found again from these folders, with no state on the controller.
"""

import functools
import io
import json
import marshal
import struct
import tarfile
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources
from importlib.machinery import SourceFileLoader
from importlib.util import MAGIC_NUMBER, cache_from_source
from pathlib import Path
from typing import Any

from orchestrator.errors import BedError
from orchestrator.hosts.shell import Shell

RECORD_FORMAT = 1

_CREATE = """set -e
folder=$1 home=$2 hub=$3
shift 3
mkdir -p "$hub" "$home"
umask 077
trap '[ -s "$folder/node.json" ] || rm -rf "$folder"' EXIT
mkdir -p "$folder"
chmod 700 "$folder"
tar -xmof - -C "$folder"
: >"$folder/supervisor.log"
for path do [ ! -e "$path" ] || printf '%s\\n' "$path"; done
"""

_ARCHIVE = """cd "$1" 2>/dev/null || exit 0
set --
for path in supervisor.log jobs ray/session_2*/logs; do [ -e "$path" ] && set -- "$@" "$path"; done
[ $# -gt 0 ] || exit 0
tar -cf - "$@"
"""

_DELETE = """set -e
[ "$(readlink "$2" || true)" != "$1/ray" ] || rm -f "$2"
rm -rf "$1"
rmdir "${1%/*}" 2>/dev/null || true
"""


@dataclass(frozen=True)
class NodeFolder:
    shell: Shell
    path: str
    record: dict[str, Any]

    def create(self, home: str, hub: str, look_for: Sequence[str]) -> list[str]:
        """Also makes the lasting folders. Returns those of the paths in `look_for` that exist on the host."""
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w") as tar:
            # The record goes last, so that a folder which has one is complete.
            for name, data in {**_node_program(), "node.json": json.dumps(self.record).encode()}.items():
                entry = tarfile.TarInfo(name)
                entry.size = len(data)
                tar.addfile(entry, io.BytesIO(data))
        args = (self.path, home, hub, *look_for)
        return self.shell.script(f"create {self.path}", _CREATE, *args, stdin=archive.getvalue()).splitlines()

    def save_logs(self, destination: Path) -> None:
        """Copy the logs to the controller. Needs no supervisor."""
        destination.mkdir(parents=True, exist_ok=True)
        packed = destination / "logs.tar"
        with packed.open("wb") as file:
            result = self.shell.run(["sh", "-c", _ARCHIVE, "sh", self.path], on_stdout=file.write, timeout=60)
        if result.status:
            raise BedError(f"{self.shell.name}: could not copy the logs in {self.path}: {result.stderr}")
        if packed.stat().st_size:
            with tarfile.open(packed) as tar:
                for member in tar:
                    if member.isfile() and not member.name.startswith("/") and ".." not in member.name.split("/"):
                        tar.extract(member, destination, set_attrs=False, **_SAFE)
        packed.unlink()

    def delete(self) -> None:
        self.shell.script(f"remove {self.path}", _DELETE, self.path, self.record.get("ray_temp", ""), timeout=120)


_SAFE: dict[str, Any] = {"filter": "data"} if hasattr(tarfile, "data_filter") else {}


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
    """Spares a node that has our Python release its compiling. Flag 1 means that the source's time is not compared."""
    code = SourceFileLoader("node", str(source)).get_code("node")
    return MAGIC_NUMBER + struct.pack("<I8x", 1) + marshal.dumps(code)
