import random
from dataclasses import replace

from orchestrator.hosts.facts import gather
from orchestrator.hosts.local import LocalShell
from orchestrator.hosts.pool import Host
from orchestrator.hosts.shell import Shell
from orchestrator.imaging.ship.folders import Wanted, copy
from orchestrator.imaging.ship.survey import Folder
from orchestrator.progress import Progress


class Lines(Progress):
    def __init__(self):
        self.said = []

    def say(self, text):
        self.said.append(text)


class Watched(Shell):
    """Notes each command, and lets a test put another in its place."""

    def __init__(self, shell, name=None, rewrite=lambda argv: argv):
        self.shell, self.name, self.rewrite = shell, name or shell.name, rewrite
        self.commands = []

    def open(self, argv, on_stderr=None):
        self.commands.append(list(argv))
        return self.shell.open(self.rewrite(list(argv)), on_stderr)

    def close(self):
        self.shell.close()


def nearby(folder, name, pool):
    """A host that counts as remote, with folders of its own on this machine, and no address to listen on."""
    shell = Watched(LocalShell(), name)
    facts = gather(shell, "ship", str(folder / name / "root"))
    return Host(shell, replace(facts, hostname=name, hub=str(folder / name / "hub"), addresses=()), pool)


def ship_folder(source, path, targets, progress):
    """Copy a folder to another path on each target, since these hosts share one file system."""
    origin = Folder(source, str(path))
    wanted = Wanted([name for name in origin.now.files if name not in origin.now.links], origin.now.links)
    return copy(origin, {Folder(host, where): wanted for host, where in targets.items()}, origin.path, progress)


def without_python(host):
    return replace(host, facts=replace(host.facts, python=None))


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def write(top, files):
    for name, data in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_bytes(data)
    return top


def contents(top):
    return {
        str(path.relative_to(top)): str(path.readlink()) if path.is_symlink() else path.read_bytes()
        for path in top.rglob("*")
        if path.is_symlink() or path.is_file()
    }


def receiving_through(command):
    """A rewrite that puts a filter in front of a folder's receiver."""
    return lambda argv: ["sh", "-c", f'{command} | sh "$0"', argv[1]] if argv[0] == "sh" and len(argv) == 2 else argv
