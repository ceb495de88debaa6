"""Lay changed files over an installed package without touching it. Sent whole as `python -c`.

The result is a folder for PYTHONPATH: real folders, with a link to every file that did not change. Whole
folders are not linked, because Python would then write its bytecode into the user's environment.
Code often finds its data and its CUDA sources by a real path, which would lead back to the installed ones. So if such
a file changed, only the compiled libraries are links, and the rest are copies.
"""

from __future__ import annotations

import base64
import json
import os
import shutil
import sys
import tempfile


def lay(site: str, package: str, folder: str, files: dict[str, str], deleted: list[str], executable: list[str]) -> None:
    os.makedirs(os.path.dirname(folder), exist_ok=True)
    draft = tempfile.mkdtemp(prefix=".draft-", dir=os.path.dirname(folder))
    try:
        changed = {*files, *deleted}
        only_python = all(name.endswith(".py") for name in changed)
        stale = {(os.path.dirname(name) + "/__pycache__", os.path.basename(name).split(".")[0]) for name in changed}
        for parent, _, names in os.walk(os.path.join(site, package), followlinks=True):
            inner = os.path.relpath(parent, site)
            os.makedirs(os.path.join(draft, inner))
            for name in names:
                if f"{inner}/{name}" not in changed and (inner, name.split(".")[0]) not in stale:
                    old, new = os.path.join(parent, name), os.path.join(draft, inner, name)
                    if only_python or ".so" in name or name.endswith(".pyc") or not os.path.isfile(old):
                        os.symlink(old, new)
                    else:
                        shutil.copy2(old, new)
        for name, content in files.items():
            os.makedirs(os.path.dirname(os.path.join(draft, name)), exist_ok=True)
            with open(os.path.join(draft, name), "wb") as file:
                file.write(base64.b64decode(content))
                os.fchmod(file.fileno(), 0o755 if name in executable else 0o644)
        if not os.path.isdir(folder):
            os.rename(draft, folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


if __name__ == "__main__":
    lay(**json.load(sys.stdin))
