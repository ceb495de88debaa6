"""`node fit`: this node's GPUs, and the CUDA code that its engine holds. The controller judges them.

Each part of the document has an `error`, which says why the part could not be found out and lacks its other keys.
"""

from __future__ import annotations

import argparse
import ctypes
import glob
import importlib.util
import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypedDict, TypeVar, cast

CANARY = "/opt/orchestrator/canary"
STEP_SECONDS = 75
_PARALLEL_DUMPS = 8


class _Part(TypedDict, total=False):
    error: str | None


class Device(TypedDict):
    index: int
    name: str
    capability: str


class VisibleGpus(_Part):
    devices: list[Device]
    driver: str
    driver_cuda: str | None
    compatibility: bool


class Library(_Part):
    cubin: list[str]
    ptx: list[str]


class Inventory(_Part):
    libraries: dict[str, Library]


class CanaryRun(TypedDict):
    device: int
    right: bool
    error: int
    text: str
    cuda: str


class Canary(_Part, total=False):
    built: bool
    results: list[CanaryRun]


class Installation(TypedDict):
    packages: dict[str, str]
    cuda: str | None


class FitReport(TypedDict):
    gpus: VisibleGpus
    inventory: Inventory
    canary: Canary
    engine: Installation


_P = TypeVar("_P", bound=_Part)


class _UnavailableError(Exception):
    pass


def report(args: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="node fit")
    parser.add_argument("--canary", default=CANARY, help="a built canary")
    parser.add_argument("--source", default="", help="the canary's source, for when none is built")
    parser.add_argument("--flag", action="append", default=[], help="an nvcc flag that chooses a target")
    parser.add_argument("--package", default="vllm", help="the package that holds the engine's kernels")
    options = parser.parse_args(args)
    packages = {name: folder for name in (options.package, "torch") if (folder := _package_folder(name))}
    with ThreadPoolExecutor() as pool:
        gpus = pool.submit(lambda: _attempt(_gpus))
        inventory = pool.submit(lambda: _attempt(lambda: _inventory(packages)))
        canary = pool.submit(lambda: _attempt(lambda: _canary(options.canary, options.source, options.flag)))
    engine = Installation(packages=packages, cuda=_torch_cuda(packages.get("torch")))
    found = FitReport(gpus=gpus.result(), inventory=inventory.result(), canary=canary.result(), engine=engine)
    print(json.dumps(found))
    return 0


def _attempt(part: Callable[[], _P]) -> _P:
    try:
        return cast(_P, {"error": None, **part()})
    except (_UnavailableError, OSError) as error:
        return cast(_P, {"error": str(error)})


def _run(argv: list[str], check: bool = True) -> subprocess.CompletedProcess[str]:
    try:
        done = subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", timeout=STEP_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise _UnavailableError(f"{os.path.basename(argv[0])} did not end in {STEP_SECONDS} s") from None
    if check and done.returncode:
        raise _failure(done)
    return done


def _failure(done: subprocess.CompletedProcess[str]) -> _UnavailableError:
    said = " ".join((done.stderr or done.stdout).split())[-400:]
    name = os.path.basename(done.args[0])
    return _UnavailableError(f"{name} ended with status {done.returncode}" + (f": {said}" if said else ""))


def _package_folder(name: str) -> str | None:
    """Find a package without an import, which takes seconds and is the very thing that fails in an unfit image."""
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return None
    return os.path.dirname(spec.origin) if spec and spec.origin and spec.submodule_search_locations else None


def _tool(name: str) -> str:
    folders = [*os.get_exec_path(), os.path.join(os.environ.get("CUDA_HOME") or "/usr/local/cuda", "bin")]
    if triton := _package_folder("triton"):  # It comes with torch, and bundles cuobjdump.
        folders.append(os.path.join(triton, "backends", "nvidia", "bin"))
    if found := shutil.which(name, path=os.pathsep.join(folders)):
        return found
    raise _UnavailableError(f"{name} is not on PATH or in CUDA_HOME")


def _gpus() -> VisibleGpus:
    query = "--query-gpu=index,uuid,compute_cap,driver_version,name"
    listing = _run([_tool("nvidia-smi"), query, "--format=csv,noheader"]).stdout
    rows = re.findall(r"^(\d+), (\S+), (\d+\.\d+), (\d[\d.]*), (.*)$", listing, re.M)
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None and "MIG-" not in visible:
        chosen = [word.strip() for word in visible.split(",")]
        rows = [row for word in chosen for row in rows if word == row[0] or ("-" in word and row[1].startswith(word))]
    if not rows:
        raise _UnavailableError(f"nvidia-smi shows no GPU with a capability (CUDA_VISIBLE_DEVICES is {visible!r})")
    return {
        "devices": [{"index": int(row[0]), "name": row[4].strip(), "capability": row[2]} for row in rows],
        "driver": rows[0][3],
        "driver_cuda": _driver_cuda(),
        "compatibility": os.environ.get("VLLM_ENABLE_CUDA_COMPATIBILITY", "").lower() in ("1", "true"),
    }


def _driver_cuda() -> str | None:
    """Return the newest CUDA that the loaded driver knows. A compatibility package raises it above the kernel's."""
    version = ctypes.c_int()
    try:
        failed = ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except (OSError, AttributeError):
        return None
    return None if failed else f"{version.value // 1000}.{version.value % 1000 // 10}"


def _torch_cuda(folder: str | None) -> str | None:
    if folder is None:
        return None
    try:
        with open(os.path.join(folder, "version.py"), encoding="utf-8") as file:
            found = re.search(r"""^cuda\b[^=\n]*= *['"](\d+\.\d+)""", file.read(), re.M)
    except OSError:
        return None
    return found[1] if found else None


def _inventory(packages: dict[str, str]) -> Inventory:
    patterns = dict.fromkeys(packages, "**/*.so") | {"torch": "lib/libtorch_cuda*.so"}
    files = {
        f"{name}/{os.path.relpath(path, folder)}": path
        for name, folder in packages.items()
        for path in sorted(glob.glob(os.path.join(glob.escape(folder), patterns[name]), recursive=True))
    }
    cuobjdump = _tool("cuobjdump") if files else ""
    with ThreadPoolExecutor(_PARALLEL_DUMPS) as pool:
        listed = pool.map(lambda path: _attempt(lambda: _targets(cuobjdump, path)), files.values())
        return {"libraries": dict(zip(files, listed))}


def _targets(cuobjdump: str, path: str) -> Library:
    done = _run([cuobjdump, "--list-elf", "--list-ptx", path], check=False)
    if done.returncode and "does not contain device code" not in done.stderr + done.stdout:
        raise _failure(done)
    found = set(re.findall(r"\.sm_(\d{2,}[af]?)\.(cubin|ptx)\s*$", done.stdout, re.M))
    ordered = sorted(found, key=lambda one: (int(one[0].rstrip("af")), one[0]))
    return {
        "cubin": [f"sm_{name}" for name, kind in ordered if kind == "cubin"],
        "ptx": [f"compute_{name}" for name, kind in ordered if kind == "ptx"],
    }


def _canary(built: str, source: str, flags: list[str]) -> Canary:
    if os.path.exists(built):
        return {"built": True, **_attempt(lambda: _results(built))}
    if not (source and flags):
        raise _UnavailableError(f"{built} is missing, and no source and targets were given")
    nvcc = _tool("nvcc")
    with tempfile.TemporaryDirectory(prefix="orchestrator-canary-") as folder:
        program = os.path.join(folder, "canary")
        with open(f"{program}.cu", "w", encoding="utf-8") as file:
            file.write(source)
        _run([nvcc, *flags, "-o", program, f"{program}.cu"])
        return {"built": False, **_attempt(lambda: _results(program))}


def _results(program: str) -> Canary:
    done = _run([program], check=False)
    results = [json.loads(line) for line in re.findall(r'^\{"device".*\}$', done.stdout, re.M)]
    if not results or done.returncode not in (0, 1):
        raise _failure(done)
    return {"results": results}
