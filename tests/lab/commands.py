"""Runs the programs that the lab is made with."""

import hashlib
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

Item = TypeVar("Item")
Result = TypeVar("Result")


class LabError(Exception):
    pass


def say(message: str) -> None:
    print(f"lab: {message}", file=sys.stderr, flush=True)


def run(argv: Sequence[object], check: bool = True, timeout: float = 120, **options: Any) -> str:
    """The program's standard output."""
    words = [str(word) for word in argv]
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    try:
        done = subprocess.run(words, capture_output=True, text=True, errors="replace", timeout=timeout, **options)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise LabError(f"{words[0]}: {error}") from None
    if check and done.returncode:
        output = (done.stdout + done.stderr)[-4000:]
        raise LabError(f"{shlex.join(words)}: exit status {done.returncode}\n{output}")
    return done.stdout


def docker_environment() -> dict[str, str]:
    """The local engine, without the user's contexts, credential helpers and proxies."""
    return {
        "PATH": os.environ["PATH"],
        "DOCKER_HOST": "unix:///var/run/docker.sock",
        "DOCKER_CONFIG": "/nonexistent",
        # Newer clients have BuildKit only with the buildx plugin.
        "DOCKER_BUILDKIT": "0",
    }


def docker(*arguments: object, **options: Any) -> str:
    return run(["docker", *arguments], env=docker_environment(), **options)


def piped_to_docker(source: Sequence[str], *arguments: object, env: dict[str, str] | None = None) -> None:
    """`source | docker arguments`, failing if either does."""
    with subprocess.Popen(source, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, env=env) as producer:
        docker(*arguments, stdin=producer.stdout, timeout=1200)
    if producer.returncode:
        raise LabError(f"{source[0]}: exit status {producer.returncode}. See its message above.")


def each(action: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    with ThreadPoolExecutor(8) as pool:
        futures = [pool.submit(action, item) for item in items]
    return [future.result() for future in futures]


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def wait_until(check: Callable[[], object], what: str, seconds: float = 120) -> None:
    deadline = time.monotonic() + seconds
    while not check():
        if time.monotonic() > deadline:
            raise LabError(f"Waited {seconds:.0f} s in vain for {what}.")
        time.sleep(0.1)


def birth(pid: int) -> str:
    """What tells a live process from a later one with the same pid. Empty once it has ended."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return ""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return "" if fields[0] == "Z" else f"{boot}/{fields[19]}"
