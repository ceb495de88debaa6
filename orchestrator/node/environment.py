"""`node environment MODULE`: what a bug report says of this node, as one line of JSON."""

from __future__ import annotations

import contextlib
import ctypes
import glob
import hashlib
import importlib
import importlib.metadata
import importlib.util
import io
import json
import os
import platform
import runpy
import sys
from collections.abc import Iterable
from typing import Any

PREFIX = "environment: "


def report(collectors: list[str]) -> int:
    os.environ["PIP_DISABLE_PIP_VERSION_CHECK"] = "1"
    found = {"python": platform.python_version(), "system": platform.platform(), "nccl": _nccl()}
    print(f"\n{PREFIX}{json.dumps(found | _collect_env(collectors))}", flush=True)
    return 0


def _collect_env(collectors: list[str]) -> dict[str, str]:
    """The engine's own text, else torch's, else the little that needs neither."""
    problems = ""
    for name in (*collectors, "torch.utils.collect_env"):
        try:
            return {"collector": name, "collect_env": problems + _text_of(name)}
        except Exception as error:  # A broken install is what many reports are about.
            if getattr(error, "name", None) != name.partition(".")[0]:
                problems += f"{name} failed: {error!r}\n"
    basics = f"OS: {platform.platform()}\nPython version: {sys.version}\n\nPackages:\n{_packages()}"
    return {"collector": "none", "collect_env": problems + basics}


def _text_of(name: str) -> str:
    """A collector that descends from torch's returns its text. Another is run as a program, which prints it."""
    with contextlib.redirect_stdout(io.StringIO()):
        module: Any = importlib.import_module(name)
        if hasattr(module, "get_pretty_env_info"):
            if importlib.util.find_spec("pip") is None:
                relevant = _packages(getattr(module, "DEFAULT_PIP_PATTERNS", [""]))
                module.get_pip_packages = lambda *_, **__: ("pip3", relevant)
            return str(module.get_pretty_env_info())
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        runpy.run_path(module.__file__, run_name="__main__")
    return printed.getvalue()


def _packages(parts: Iterable[str] = ("",)) -> str:
    found = {f"{one.metadata['Name']}=={one.version}" for one in importlib.metadata.distributions()}
    return "\n".join(sorted(line for line in found if any(part in line for part in parts)))


def _nccl() -> dict[str, Any] | None:
    """The library that the engine would load. Only its hash tells two builds of one release apart."""
    wheels = [path for folder in sys.path for path in glob.glob(f"{glob.escape(folder)}/nvidia/nccl/lib/libnccl.so.2")]
    chosen = map(os.environ.get, ("VLLM_NCCL_SO_PATH", "SGLANG_NCCL_SO_PATH"))
    for name in filter(None, [*chosen, *wheels, "libnccl.so.2"]):
        code, sha256 = ctypes.c_int(), hashlib.sha256()
        try:
            ctypes.CDLL(name).ncclGetVersion(ctypes.byref(code))
            path = name if os.path.isabs(name) else _mapped("libnccl")
            with open(path, "rb") as file:
                while block := file.read(1 << 20):
                    sha256.update(block)
        except (OSError, AttributeError):
            continue
        version = f"{code.value // 10000}.{code.value // 100 % 100}.{code.value % 100}"
        return {"version": version, "path": os.path.realpath(path), "sha256": sha256.hexdigest()}
    return None


def _mapped(library: str) -> str:
    with open("/proc/self/maps") as maps:
        return next((line.split(None, 5)[5].strip() for line in maps if f"/{library}." in line), "")
