"""A recipe's wheels for a host's Python and platform, fetched on the controller.

Builds then need no network, and the credentials of an index never reach a host or an image.
"""

import atexit
import os
import re
import shutil
import signal
import subprocess
import sys
import tomllib
import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import filelock
import uv
from packaging.markers import Marker
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import VERSION_PATTERN

from orchestrator import paths
from orchestrator.errors import BuildError
from orchestrator.imaging.dating import CUTOFF, UNDATED, cutoff_after
from orchestrator.imaging.pip_settings import read_pip_settings
from orchestrator.imaging.recipe import TORCH_CPU_INDEX, Recipe, Step
from orchestrator.imaging.requirement import hide_credentials
from orchestrator.imaging.survey import Survey
from orchestrator.imaging.wheels import Wheel
from orchestrator.plan.cells import digest

# An engine's kernels are linked against these builds, so only a requirement that names one may replace it.
_PROTECTED = re.compile(r"vllm|sglang|sgl-|torch|triton|nvidia-|flashinfer")
_REMEDY = "Check the names, the network and `pip config list`. A package with no wheel can be installed by `setup`."
_DATED_REMEDY = (
    f"Use a Python of that release's time. Or set {CUTOFF} to a later date, or to `false` for the newest packages."
)


@dataclass(frozen=True)
class Target:
    python: str
    machine: str
    glibc_minor: int
    installed: dict[str, str]
    native: bool = False
    """Whether it is the controller's own Python, for which pip can compile a package that has no wheel."""

    @classmethod
    def of(cls, survey: Survey, fresh: bool, native: bool = False) -> "Target":
        """Describe the surveyed Python. `fresh` is for a new environment, which sees none of its packages."""
        minor = int(survey.glibc.split(".")[1]) if survey.glibc else 17
        return cls(survey.python, survey.machine, minor, {} if fresh else survey.packages, native)

    def pip_flags(self) -> list[str]:
        tags = [f"manylinux_2_{minor}" for minor in range(self.glibc_minor, 4, -1)] + ["manylinux2014", "linux"]
        platforms = [f"--platform={tag}_{self.machine}" for tag in tags]
        return ["--only-binary=:all:", f"--python-version={self.python}", *platforms]

    def uv_flags(self) -> list[str]:
        minor = 17 if self.glibc_minor < 28 else 28 if self.glibc_minor < 31 else min(self.glibc_minor, 40)
        return [f"--python-version={self.python}", f"--python-platform={self.machine}-manylinux_2_{minor}"]

    def accepts(self, marker: str) -> bool:
        short = ".".join(self.python.split(".")[:2])
        values = {"python_version": short, "python_full_version": self.python, "platform_machine": self.machine}
        return Marker(marker).evaluate(values)


def fetch(recipe: Recipe, target: Target, say: Callable[[str], None]) -> Path:
    """Return a folder with the wheels, uv and `install.sh`. Once it exists, it is used as it is."""
    script = (paths.shipped("images") / "install.sh").read_text()
    folder = paths.home() / "wheels" / digest([recipe.digest(), vars(target), script], 16)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder.with_suffix(".lock")):
        if not folder.is_dir():
            # With a fixed name, what a killed fetch left goes at the next one, or with `prune`.
            scratch = folder.with_suffix(".draft")
            shutil.rmtree(scratch, ignore_errors=True)
            try:
                fetcher = _Fetcher(target, scratch, say)
                for step in recipe.steps:
                    say(f"Fetching {step.title} for Python {target.python} on {target.machine}")
                    fetcher.add(step)
                fetcher.add_uv()
                (fetcher.house / "install.sh").write_text(script)
                fetcher.house.rename(folder)
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
    folder.touch()
    return folder


class _Fetcher:
    def __init__(self, target: Target, scratch: Path, say: Callable[[str], None]) -> None:
        self.say = say
        self.target = target
        self.scratch = scratch
        self.house = scratch / "house"
        self.house.mkdir(parents=True)
        self.settings = read_pip_settings()
        self.versions = dict(target.installed)

    def add(self, step: Step) -> None:
        text = "\n".join(item.line for item in step.requirements)
        if text and step.resolve:
            text = self._resolve(text, step)
        lines = list(self._for_target(text))
        # A folder, an sdist or a git URL is built here, which gives a usable wheel if it is pure Python.
        built = [line for line in lines if self.target.native or ("://" in line and not re.search(r"\.whl\b", line))]
        incoming = self.scratch / "incoming"
        for wheel in step.wheels:
            wheel.write(incoming)
        self._pip(step, ["wheel", f"--wheel-dir={incoming}"], built)
        download = ["download", f"--dest={incoming}", *self.target.pip_flags()]
        self._pip(step, download, [line for line in lines if line not in built])
        for wheel_file in sorted(incoming.glob("*.whl")):
            name, version, _, _ = parse_wheel_filename(wheel_file.name)
            for older in self.house.glob("*.whl"):
                if parse_wheel_filename(older.name)[0] == name:
                    older.unlink()
            self.versions[name] = str(version)
            wheel_file.rename(self.house / wheel_file.name)

    def add_uv(self) -> None:
        """Kept as a wheel too, in a folder of its own, so that this house can serve as pip's `find-links`."""
        tools = self.house / "tools"
        download = ["download", f"--dest={tools}", *self.target.pip_flags()]
        self._pip(Step("uv"), download, [f"uv=={metadata.version('uv')}"])
        with zipfile.ZipFile(next(tools.glob("*.whl"))) as wheel:
            member = next(name for name in wheel.namelist() if name.endswith("/scripts/uv"))
            with wheel.open(member) as source, (self.house / "uv").open("wb") as program:
                shutil.copyfileobj(source, program)
        (self.house / "uv").chmod(0o755)

    def _resolve(self, text: str, step: Step) -> str:
        """Pins for what is missing. What is installed stays at its version wherever that satisfies the rest."""
        named = {canonicalize_name(found) for found in re.findall(r"(?m)^[\w.-]+", f"{text}\n{step.constraints}")}
        kept = [name for name in self.versions if _PROTECTED.match(name) and name not in named]
        installed = {name: f"{name}=={version}" for name, version in self.versions.items() if _is_version(version)}
        self._write({"wanted.txt": text, "excludes.txt": "\n".join([step.excludes, *kept])})
        dated = self._date_flags(step)

        def solve(held: dict[str, str]) -> dict[str, str]:
            self._write({"constraints.txt": "\n".join([step.constraints, *held.values()])})
            # uv would take old pins as preferences, which tie a package to the first index, whatever wheels it has.
            self._write({"pins.txt": ""})
            files = ["--excludes=excludes.txt", "--constraints=constraints.txt", "--output-file=pins.txt"]
            self._compile(step, ["wanted.txt", *files, *dated], _DATED_REMEDY if dated else _REMEDY)
            lines = (self.scratch / "pins.txt").read_text().splitlines()
            return {re.split(r"[\s=;@]", line)[0]: line for line in lines if line}

        try:
            pins = solve(installed)
        except BuildError:
            if not installed:
                raise
            # Let all go, then hold again each one that can stay.
            pins = solve({})
            held = {name: pin for name, pin in installed.items() if pins.get(name, pin) == pin}
            for name in sorted(installed.keys() - held.keys()):
                with suppress(BuildError):
                    attempt = held | {name: self._as_installed(name)}
                    pins, held = solve(attempt), attempt
        stand_ins = (self.scratch / "installed").as_uri()
        new = {name: line for name, line in pins.items() if line != installed.get(name) and stand_ins not in line}
        for name in sorted(new.keys() & installed.keys() - named):
            self.say(f"For {step.title}, {hide_credentials(new[name])} replaces {name} {self.versions[name]}")
        return "\n".join(new.values())

    def _as_installed(self, name: str) -> str:
        """Return a constraint that keeps a package. An empty wheel stands in for a version that no index has."""
        pin = f"{name}=={self.versions[name]}"
        self._write({"one.txt": pin})
        try:
            self._compile(Step(name), ["one.txt", "--no-deps"], _REMEDY)
        except BuildError:
            return f"{name} @ {Wheel(name, self.versions[name]).write(self.scratch / 'installed').as_uri()}"
        return pin

    def _date_flags(self, step: Step) -> list[str]:
        """Return the flags that hide what came after the step's release. The user's own cutoff wins."""
        if not step.release:
            return []
        flags = [f"--exclude-newer-package={name}=false" for name in (step.package, *UNDATED)]
        if CUTOFF in os.environ:
            return flags
        self._write({"release.txt": f"{step.package}=={step.release}"})
        files = []
        with suppress(BuildError):  # A wheel of the user's own may be of no release.
            self._compile(Step(step.title), ["release.txt", "--no-deps", "--output-file=pylock.toml"], _REMEDY)
            (package,) = tomllib.loads((self.scratch / "pylock.toml").read_text())["packages"]
            files = [package.get("sdist", {}), *package.get("wheels", [])]
        if not (dates := [file["upload-time"] for file in files if "upload-time" in file]):
            self.say(f"warning: pip's index has no date for {step.title}, so it gets the newest dependencies")
            return []
        cutoff = cutoff_after(min(dates))
        self.say(f"Taking its dependencies from before {cutoff}, as at its release")
        return [f"--exclude-newer={cutoff}", *flags]

    def _write(self, files: dict[str, str]) -> None:
        for name, content in files.items():
            (self.scratch / name).write_text(content + "\n")

    def _compile(self, step: Step, arguments: list[str], remedy: str) -> None:
        argv = [uv.find_uv_bin(), "pip", "compile", *arguments, "--no-header", "--no-annotate"]
        argv += [f"--python={sys.executable}", *([] if self.target.native else self.target.uv_flags())]
        self._run(step, [*argv, *self.settings.uv_flags()], self.settings.uv_environment(os.environ), remedy)

    def _for_target(self, text: str) -> Iterator[str]:
        """pip would judge the markers by the controller's Python."""
        for line in filter(str.strip, text.replace("\\\n", " ").splitlines()):
            requirement, dashes, hashes = line.partition(" --hash")
            requirement, _, marker = requirement.partition(" ; ")
            if not marker.strip() or self.target.accepts(marker.strip()):
                yield requirement.strip() + dashes + hashes

    def _pip(self, step: Step, arguments: list[str], lines: list[str]) -> None:
        if lines:
            (self.scratch / "fetch.txt").write_text("\n".join(lines) + "\n")
            argv = [sys.executable, "-m", "pip", *arguments, "--no-deps", "--no-input", "--quiet", "-r", "fetch.txt"]
            self._run(step, argv, dict(os.environ))

    def _run(self, step: Step, argv: list[str], env: dict[str, str], remedy: str = _REMEDY) -> None:
        # PyTorch's index has old copies of other packages, so it is added only for a second try, and must not win.
        with_torch = {
            "UV_INDEX": f"{os.environ.get('UV_INDEX', '')} {TORCH_CPU_INDEX}".strip(),
            "UV_INDEX_STRATEGY": "unsafe-best-match",
            "PIP_EXTRA_INDEX_URL": " ".join([*self.settings.extra_index_urls, TORCH_CPU_INDEX]),
        }
        for extra in [{}, with_torch] if step.cpu_torch and not self.settings.no_index else [{}]:
            status, errors = _run_to_the_end(argv, self.scratch, env | extra)
            if status == 0:
                return
        tail = "\n".join(f"    {line[:300]}" for line in hide_credentials(errors).strip().splitlines()[-8:])
        raise BuildError(
            f"image: no wheels of {step.title} for Python {self.target.python} on {self.target.machine}:\n{tail}\n"
            + remedy
        )


def _is_version(text: str) -> bool:
    """A distribution's own packages may have versions such as `0.23ubuntu1`."""
    return bool(re.fullmatch(VERSION_PATTERN, text, re.VERBOSE | re.IGNORECASE))


def _run_to_the_end(argv: list[str], folder: Path, env: dict[str, str]) -> tuple[int, str]:
    """Run a command to its end, or to the end of this process: no interrupt reaches a thread that fetches."""
    quiet, pipe = subprocess.DEVNULL, subprocess.PIPE
    process = subprocess.Popen(
        argv, cwd=folder, env=env, stdin=quiet, stdout=quiet, stderr=pipe, start_new_session=True
    )

    def kill() -> None:
        with suppress(ProcessLookupError):  # The group holds compilers and build backends too.
            os.killpg(process.pid, signal.SIGKILL)

    atexit.register(kill)
    with process:
        try:
            errors = process.communicate()[1]
        finally:
            kill()
            atexit.unregister(kill)
    return process.returncode, errors.decode(errors="replace")
