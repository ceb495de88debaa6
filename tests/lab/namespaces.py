"""The machines of a scheduler's lab. They live in namespaces of their own, so ending one process removes them all."""

import contextlib
import os
import shutil
import signal
import socket
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tests.lab import files
from tests.lab.commands import SYSTEM_PATH, LabError, birth, run, say, wait_until
from tests.lab.folder import lab_folder, locked, make

_PACKAGES = {"ip": "iproute2", "ps": "procps", "python3": "python3", "unshare": "util-linux"}
_MARK = ".orchestrator-lab"
_ENTER = ("nsenter", "--net", "--mount", "--uts", "--ipc", "--pid", "--target")


def unavailable(title: str, packages: Mapping[str, str]) -> str:
    """Return why such a lab cannot run here, or an empty string. `packages` has the Debian package of each program."""
    if os.geteuid() != 0:
        return f"The {title} lab needs root. Run it with sudo."
    if not Path("/sys/fs/cgroup/freezer").is_dir():
        return f"The {title} lab needs cgroup version 1. Boot with systemd.unified_cgroup_hierarchy=0."
    wanted = {**_PACKAGES, **packages}
    missing = sorted({package for program, package in wanted.items() if not shutil.which(program, path=SYSTEM_PATH)})
    install = f"apt-get install --no-install-recommends {' '.join(missing)}"
    return f"The {title} lab needs more programs, but not their services: {install}" if missing else ""


@dataclass(frozen=True)
class Machines:
    kind: str
    nodes: tuple[str, ...]
    folder: Path

    @classmethod
    def of(cls, kind: str, nodes: int) -> "Machines":
        return cls(kind, tuple(f"n{number}" for number in range(1, nodes + 1)), lab_folder() / kind)

    def is_up(self) -> bool:
        return (self.folder / "ready").exists() and self._first_process() is not None

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        make(self.folder.parent)
        with locked(self.folder):
            yield

    def clear(self) -> None:
        """End every process of the lab, and empty its folder."""
        if any(self.folder.iterdir()) and not (self.folder / _MARK).exists():
            raise LabError(f"{self.folder} is not a lab's. Set ORCHESTRATOR_LAB to another folder.")
        self._stop()
        for path in sorted(self.folder.iterdir(), key=lambda path: path.name == _MARK):
            shutil.rmtree(path) if path.is_dir() else path.unlink()

    def prepare(self) -> None:
        """Make a new folder, in place of whatever a lab that died has left."""
        self.clear()
        (self.folder / _MARK).touch()
        for name in ("logs", "programs"):
            (self.folder / name).mkdir()
        shutil.copytree(Path(__file__).with_name("boot"), self.folder / "boot")
        self.copy_fake_engine()

    def copy_fake_engine(self) -> None:
        files.copy_fake_engine(self.folder / "fake_engine")

    def start(self, listeners: Mapping[int, socket.socket], programs: Iterable[Path] = (), **variables: object) -> None:
        """Return once the scheduler is ready. Each listener leads to its port of the login machine."""
        say(f"starting {self.kind}")
        for program in programs:
            (self.folder / "programs" / program.name).symlink_to(program)
        relays = " ".join(f"{listener.fileno()}:{port}" for port, listener in listeners.items())
        env = {"PATH": SYSTEM_PATH, "NODES": " ".join(self.nodes), "RELAYS": relays}
        env |= {name: str(value) for name, value in variables.items()}
        # The lab outlives its caller, so it is not the caller's child.
        detach = 'setsid bash boot/boot lab "$0" >logs/boot.log 2>&1 & echo $!'
        descriptors = [listener.fileno() for listener in listeners.values()]
        pid = int(run(["bash", "-c", detach, self.kind], cwd=self.folder, env=env, pass_fds=descriptors, umask=0o022))
        (self.folder / "pid").write_text(f"{pid} {birth(pid)}")
        try:
            wait_until(lambda: (self.folder / "ready").exists() or not birth(pid), f"{self.kind} to start", 600)
            if not self.is_up():
                logs = sorted((self.folder / "logs").iterdir())
                raise LabError(f"{self.kind} did not start. Its logs end:\n{run(['tail', '--lines=8', *logs])}")
        except BaseException:
            self._stop()
            raise

    def remove(self) -> None:
        if self.folder.exists():
            with self.locked():
                self.clear()
                self.folder.rmdir()
            with contextlib.suppress(OSError):
                self.folder.parent.rmdir()

    def prefix(self, machine: str | None = None) -> list[str]:
        """Return the words that run a command as root on a machine, or beside the scheduler's own servers."""
        if (first := self._first_process()) is None:
            raise LabError(f"The lab is down. Run `python -m tests.lab up --provider {self.kind}`.")
        inner = [*_ENTER, (self.folder / "machines" / machine / "pid").read_text().strip()] if machine else []
        return ["env", "--ignore-environment", f"PATH={SYSTEM_PATH}", *_ENTER, str(first), *inner]

    def run(self, argv: Sequence[object], machine: str | None = None, **options: Any) -> str:
        return run([*self.prefix(machine), *argv], **options)

    def link(self, node: str, state: str) -> None:
        self.run(["ip", "link", "set", f"to-{node}", state])
        if state == "up":  # A failed look-up of an address would otherwise be remembered for a few seconds.
            self.run(["sh", "-c", "ip neighbour flush all; ip -all netns exec ip neighbour flush all"])

    def cut_nodes(self) -> list[str]:
        working = self.run(["ip", "-brief", "link", "show", "up"])
        return [node for node in self.nodes if f"to-{node}@" not in working]

    def _outer_process(self) -> int | None:
        with contextlib.suppress(FileNotFoundError):
            pid, _, born = (self.folder / "pid").read_text().partition(" ")
            if born and birth(int(pid)) == born:
                return int(pid)
        return None

    def _first_process(self) -> int | None:
        if pid := self._outer_process():
            with contextlib.suppress(OSError, IndexError):
                return int(Path(f"/proc/{pid}/task/{pid}/children").read_text().split()[0])
        return None

    def _stop(self) -> None:
        record = self.folder / "cgroups"
        roots = record.read_text().splitlines() if record.exists() else []

        def groups() -> list[Path]:
            return [Path(group) for root in roots for group, _, _ in os.walk(root, topdown=False)]

        def gone() -> bool:
            with contextlib.suppress(ProcessLookupError):
                if first := self._first_process():
                    os.kill(first, signal.SIGKILL)
            for group in groups():
                with contextlib.suppress(OSError):
                    if (group / "freezer.state").exists():  # A frozen process cannot die.
                        (group / "freezer.state").write_text("THAWED")
                    group.rmdir()
            return not self._outer_process() and not groups()

        wait_until(gone, f"the processes and cgroups of {self.folder} to go")


def listener() -> socket.socket:
    """Return a socket that listens on a free loopback port of this machine."""
    return socket.create_server(("127.0.0.1", 0))


def port_of(listener: socket.socket) -> int:
    return listener.getsockname()[1]
