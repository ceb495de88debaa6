"""This machine's Docker engine: started if none answers, and stopped only if the lab started it."""

import os
import shutil
import signal
import time
from pathlib import Path

from tests.lab.commands import SYSTEM_PATH, LabError, birth, docker, say

# The engine leaves this machine's firewall and routing alone.
_FLAGS = ("--iptables=false", "--ip-forward=false", "--ip-masq=false", "--bridge=none")
_PACKAGES = {"docker": "docker.io", "mmdebstrap": "mmdebstrap", "ssh-keygen": "openssh-client", "ip": "iproute2"}


def unavailable() -> str:
    """Why the lab cannot run on this machine, or an empty string."""
    if os.geteuid() != 0:
        return "The lab needs root. Run it with sudo."
    missing = {package for program, package in _PACKAGES.items() if not shutil.which(program)}
    if not shutil.which("dockerd", path=SYSTEM_PATH) and not answers():
        missing.add("docker.io")
    return f"The lab needs more programs: apt-get install {' '.join(sorted(missing))}" if missing else ""


def answers() -> bool:
    try:
        docker("version", timeout=20)
    except LabError:
        return False
    return True


def start(folder: Path) -> None:
    if answers():
        return
    say("starting dockerd")
    log = folder / "dockerd.log"
    streams = [
        (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
        (os.POSIX_SPAWN_OPEN, 1, str(log), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600),
        (os.POSIX_SPAWN_DUP2, 1, 2),
        # The engine outlives its caller, and must not keep the caller's locks and pipes.
        *((os.POSIX_SPAWN_CLOSE, number) for number in map(int, os.listdir("/proc/self/fd")) if number > 2),
    ]
    argv = ["env", "--chdir=/", "dockerd", *_FLAGS]
    pid = os.posix_spawnp("env", argv, {"PATH": SYSTEM_PATH}, file_actions=streams, setsid=True)
    (folder / "dockerd.pid").write_text(f"{pid} {birth(pid)}")
    deadline = time.monotonic() + 60
    while not answers():
        if not birth(pid) or time.monotonic() > deadline:
            raise LabError(f"dockerd did not start. {log} ends:\n{log.read_text()[-2000:]}")
        time.sleep(0.1)


def stop(folder: Path) -> None:
    record = folder / "dockerd.pid"
    number, _, born = (record.read_text() if record.exists() else "").partition(" ")
    if born and birth(pid := int(number)) == born:
        if answers() and docker("ps", "--quiet"):
            say("dockerd stays, since it runs containers that are not the lab's. Run `down` again when they are gone")
            return
        os.kill(pid, signal.SIGTERM)
        deadline = time.monotonic() + 60
        while birth(pid) == born:
            if time.monotonic() > deadline:
                raise LabError(f"dockerd (pid {pid}) did not stop. See {folder / 'dockerd.log'}.")
            time.sleep(0.05)
    record.unlink(missing_ok=True)
    (folder / "dockerd.log").unlink(missing_ok=True)
