"""Small pure-Python wheels, packed without a build backend so that no network is needed."""

import base64
import hashlib
import tomllib
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Wheel:
    name: str
    version: str
    files: Mapping[str, str] = field(default_factory=dict)
    entry_points: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    requires: tuple[str, ...] = ()

    @classmethod
    def from_project(cls, folder: Path) -> "Wheel":
        """A project with a pyproject.toml and one package, named like the project."""
        project = tomllib.loads((folder / "pyproject.toml").read_text(encoding="utf-8"))["project"]
        sources = sorted((folder / project["name"].replace("-", "_")).rglob("*.py"))
        return cls(
            project["name"],
            project["version"],
            {path.relative_to(folder).as_posix(): path.read_text(encoding="utf-8") for path in sources},
            project.get("entry-points", {}),
            tuple(project.get("dependencies", ())),
        )

    def write(self, folder: Path) -> Path:
        """Pack it into `folder`. The same wheel always gives the same bytes."""
        stem = f"{self.name.replace('-', '_')}-{self.version}"
        info = f"{stem}.dist-info"
        files = {
            **self.files,
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {self.name}\nVersion: {self.version}\n"
            + "".join(f"Requires-Dist: {requirement}\n" for requirement in self.requires),
            f"{info}/WHEEL": "Wheel-Version: 1.0\nGenerator: orchestrator\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            f"{info}/entry_points.txt": "".join(
                f"[{group}]\n" + "".join(f"{name} = {target}\n" for name, target in entries.items())
                for group, entries in self.entry_points.items()
            ),
        }
        record = "".join(_record_line(name, text.encode()) for name, text in files.items())
        files[f"{info}/RECORD"] = f"{record}{info}/RECORD,,\n"

        folder.mkdir(parents=True, exist_ok=True)
        path = folder / f"{stem}-py3-none-any.whl"
        with zipfile.ZipFile(path, "w") as archive:
            for name, text in files.items():
                entry = zipfile.ZipInfo(name)
                entry.external_attr = 0o100644 << 16
                archive.writestr(entry, text)
        return path


def _record_line(name: str, data: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(data)}\n"
