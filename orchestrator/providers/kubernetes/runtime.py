"""A node that is a pod. Its folder ends with it, and can be read only while it runs."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from orchestrator.errors import BedError
from orchestrator.hosts import private
from orchestrator.hosts.facts import gather
from orchestrator.hosts.folder import NodeFolder
from orchestrator.hosts.link import SupervisorGoneError
from orchestrator.hosts.pool import Host, Pool
from orchestrator.hosts.prefixed import PrefixedShell
from orchestrator.hosts.runtime import HOME, MODELS, NODE_FOLDER, NOT_RUNNING, Fate, Runtime
from orchestrator.hosts.shell import Command, Shell, Sink
from orchestrator.hosts.supervised import SupervisedShell
from orchestrator.hosts.supervisor import Supervisor
from orchestrator.node.protocol import NodeRecord
from orchestrator.node.wire import NO_SUPERVISOR
from orchestrator.providers.kubernetes.job import Job
from orchestrator.providers.kubernetes.manifest import CONTAINER, ROOT

_NO_PYTHON = "the image needs `python3`, 3.9 or later, on its PATH"
_WITH_PYTHON = f"""command -v python3 >/dev/null || {{ echo '{_NO_PYTHON}' >&2; exit {NO_SUPERVISOR}; }}
exec python3 -I -S "$@"
"""
# It reads no byte past the archive, since the requests follow on the same stream.
_UNPACK = f"""import io, os, sys, tarfile
if sys.version_info < (3, 9):
    sys.stderr.write({_NO_PYTHON!r})
    sys.exit({NO_SUPERVISOR})
data = b""
while len(data) < int(sys.argv[1]):
    data += os.read(0, int(sys.argv[1]) - len(data)) or sys.exit(1)
if not os.path.exists("{ROOT}/go"):
    os.makedirs("{HOME}", exist_ok=True)
    os.makedirs("{NODE_FOLDER}", 0o700, exist_ok=True)
    tarfile.open(fileobj=io.BytesIO(data)).extractall("{NODE_FOLDER}")
    open("{ROOT}/go", "w").close()
os.execvp(sys.argv[2], sys.argv[2:])
"""


class PodRuntime(Runtime):
    def __init__(self, pool: Pool, job: Job, index: int, record: NodeRecord, hub: str | None) -> None:
        shell = PrefixedShell(record["node"], job.kubectl.shell, self._prefix)
        super().__init__(NodeFolder(shell, NODE_FOLDER, record))
        self.job, self.index = job, index
        self._pool, self._hub = pool, hub

    def _prefix(self, _: bool) -> list[str]:
        """Enter whichever pod has the index now, since a Job that starts over has new ones."""
        pod = self.job.pods.get(self.index)
        if not pod or not pod.runs or pod.is_cut_off:
            fate = self.job.fate(self.index)
            raise SupervisorGoneError(f"{self.folder.shell.name}: {fate.text if fate else NOT_RUNNING}.")
        return self.job.entering(self.index)

    def reach_host(self, supervisor: Supervisor) -> Host:
        return self.host_by(SupervisedShell(supervisor, self.folder.shell))

    def host_by(self, shell: Shell) -> Host:
        """The model cache is where the topology's or the pod's variables say, or else in the pod's own volume."""
        facts = gather(shell, self.folder.record["topology"], ROOT, with_hardware=True)
        hub = self._hub or (MODELS if facts.hub == f"{facts.home}/.cache/huggingface/hub" else facts.hub)
        address = self.job.pods[self.index].status["podIP"]
        return Host(self.folder.shell, replace(facts, hub=hub, ssh_address=address), self._pool)

    @property
    def inside(self) -> str:
        return NODE_FOLDER

    def execute(self, argv: list[str], on_stderr: Sink | None = None) -> Command:
        return self.folder.shell.open(argv, on_stderr)

    def attach(self, patience: int) -> Command:
        """The first line also brings the node's folder, since every `exec` costs a real part of a second."""
        if not patience:
            return super().attach(patience)
        archive, then = self.folder.archive(), self.program("attach", str(patience), write_bytecode=False)
        command = self.execute(["sh", "-c", _WITH_PYTHON, "sh", "-c", _UNPACK, str(len(archive)), *then])
        with suppress(OSError):  # Reading the reply tells what went wrong.
            command.stream.settimeout(patience)
            command.stream.sendall(archive)
        return command

    def why_gone(self, status: int | None, errors: str) -> str | None:
        """`kubectl` exits 1 for its own errors, so only the pod's status can tell."""
        if status == NO_SUPERVISOR and _NO_PYTHON in errors:
            return _NO_PYTHON
        with suppress(BedError):
            if fate := self.job.fate(self.index):
                return fate.text
            if (pod := self.job.pods[self.index]).has_ended:
                said = " ".join(self._output("--tail=3").decode(errors="replace").split())[-400:]
                return f"{NOT_RUNNING} ({', '.join(filter(None, [pod.last_words, said]))})"
        return NOT_RUNNING if status == NO_SUPERVISOR else None

    def fate(self, since: float, gone: bool) -> Fate | None:
        return self.job.fate(self.index) if self.job.pods else None

    def time_left(self) -> float | None:
        return self.job.pods[self.index].seconds_left

    def _output(self, *options: str) -> bytes:
        pod = self.job.pods.get(self.index)
        if not (pod and pod.has_ended):
            return b""
        return self.job.kubectl.run(["logs", pod.name, f"--container={CONTAINER}", *options]).stdout

    def stop(self, supervisor: Supervisor, grace: float, save_to: Path | None) -> None:
        with suppress(BedError):  # The supervisor may be dead or frozen.
            supervisor.hello()
            supervisor.halt(grace)
        if save_to:
            self.save_logs(save_to)

    def save_logs(self, destination: Path) -> None:
        """Of a pod that has ended, only what its supervisor printed last can be had."""
        with suppress(BedError):
            self.job.look()
        if (pod := self.job.pods.get(self.index)) and pod.runs and not pod.fate and not self.job.fate(self.index):
            self.folder.save_logs(destination)
        elif output := self._output():
            private.make_folder(destination)
            (destination / "supervisor.log").write_bytes(output)
            private.close_to_others(destination)

    def remove(self, grace: float) -> list[str]:
        return self.job.release()

    def discard(self, save_to: Path | None, keep_folder: bool) -> None:
        """The folder has gone with the pod."""
