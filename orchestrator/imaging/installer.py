"""Carries out a recipe's steps with uv."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

import uv

from orchestrator.errors import BedError
from orchestrator.imaging.pip_settings import PipSettings
from orchestrator.imaging.recipe import Step
from orchestrator.imaging.requirement import hide_credentials

TORCH_CPU_INDEX = "https://download.pytorch.org/whl/cpu"

_TAIL_LINES = 15
_NO_TORCH = re.compile(r"no versions? of torch(?![\w-])| torch(?![\w-])(\{.*?\})?\S* (was not found|has no wheels)")
# These would let packages from elsewhere stand in for the environment's own.
_FOREIGN = ("PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV", "CONDA_PREFIX")


def install_arguments(step: Step, python: Path, scratch: Path) -> list[str]:
    """uv's arguments for a step. Requirements go into files in `scratch`, since a URL may hold credentials."""
    lines = [item.line for item in step.requirements] + [wheel.write(scratch).as_uri() for wheel in step.wheels]
    arguments = ["pip", "install", "--python", str(python), "--compile-bytecode"]
    files = {"requirements": "\n".join(lines), "constraints": step.constraints, "excludes": step.excludes}
    for option, text in files.items():
        if text:
            path = scratch / f"{option}.txt"
            path.write_text(text + "\n", encoding="utf-8")
            arguments += [f"--{option}", path.name]
    if not step.resolve:
        arguments.append("--no-deps")
    if step.hashed:
        arguments.append("--require-hashes")
    return arguments


def with_torch_index(settings: PipSettings) -> dict[str, str]:
    """Variables that add PyTorch's index for uv and pip. It has old copies of other packages, so it must not win."""
    return {
        "UV_INDEX": f"{os.environ.get('UV_INDEX', '')} {TORCH_CPU_INDEX}".strip(),
        "UV_INDEX_STRATEGY": "unsafe-best-match",
        "PIP_EXTRA_INDEX_URL": " ".join([*settings.extra_index_urls, TORCH_CPU_INDEX]),
    }


@dataclass(frozen=True)
class Installer:
    """Fills one virtual environment from the sources in `settings`. uv inherits `log`, and so any lock on it."""

    folder: Path
    settings: PipSettings
    log: TextIO
    say: Callable[[str], None]

    def create(self, base_python: str) -> None:
        arguments = ["venv", "--no-project", "--python", base_python, str(self.folder)]
        status, output = self._run(arguments, self.folder.parent, {})
        if status:
            raise self._failure("creating the environment", status, output)

    def install(self, step: Step) -> None:
        self.say(f"Installing {step.title}")
        with tempfile.TemporaryDirectory(prefix="step-", dir=self.folder) as name:
            scratch = Path(name)
            arguments = install_arguments(step, self.folder / "bin" / "python", scratch) + self.settings.uv_flags()
            status, output = self._run(arguments, scratch, {})
            if status and step.cpu_torch and not self.settings.no_index and _lacks_torch(output):
                self.say("pip's sources lack this CPU build of torch: fetching it from PyTorch's index")
                status, output = self._run(arguments, scratch, with_torch_index(self.settings))
        if status:
            raise self._failure(f"installing {step.title}", status, output)

    def _run(self, arguments: Sequence[str], cwd: Path, overrides: Mapping[str, str]) -> tuple[int, list[str]]:
        argv = [uv.find_uv_bin(), "--color", "never", "--no-progress", *arguments]
        inherited = {key: value for key, value in os.environ.items() if key not in _FOREIGN}
        print("$", shlex.join(argv), file=self.log, flush=True)
        output = []
        with subprocess.Popen(
            argv,
            cwd=cwd,
            env={**self.settings.uv_environment(inherited), **overrides},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
            pass_fds=[self.log.fileno()],
        ) as process:
            try:
                for line in process.stdout or ():
                    output.append(hide_credentials(line.rstrip()))
                    print(output[-1], file=self.log, flush=True)
            except BaseException:
                # The group holds uv's compilers and build backends too. uv's cache survives a kill.
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
                raise
        return process.returncode, output

    def _failure(self, doing: str, status: int, output: list[str]) -> BedError:
        tail = "".join(f"    {line}\n" for line in output[-_TAIL_LINES:])
        return BedError(
            f"{self.folder}: {doing} failed (uv's exit status was {status}):\n{tail}"
            f"Check the packages asked for, the network and `pip config list`, then run again. Log: {self.log.name}"
        )


def _lacks_torch(output: list[str]) -> bool:
    text = " ".join(" ".join(output).replace("`", "").split())
    return "No solution found" in text and _NO_TORCH.search(text) is not None
