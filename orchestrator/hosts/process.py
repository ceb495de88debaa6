"""The process runtime: a node is a supervisor and its descendants, straight on the host."""

from orchestrator.errors import BedError
from orchestrator.hosts.runtime import Runtime

# The node's environment may have been deleted since it started, and any Python can do this.
_REAP = """[ -e "$2/supervisor.sock" ] || [ -e "$2/processes.json" ] || exit 0
python=$1
command -v "$python" >/dev/null || python=python3
exec "$python" -I -S "$2/node" reap "$3"
"""


class ProcessRuntime(Runtime):
    @property
    def inside(self) -> str:
        return self.folder.path

    def host_argv(self, argv: list[str]) -> list[str]:
        return argv

    def start(self) -> None:
        result = self.folder.shell.run(self.program("daemon"))
        if result.status:
            raise BedError(
                f"{self.folder.record['node']}: the supervisor did not start with {self.python}: "
                f"{result.stderr[-600:]}. It needs Python 3.9 or later."
            )

    def remove(self, grace: float) -> list[str]:
        argv = ["sh", "-c", _REAP, "sh", self.python, self.folder.path, str(grace)]
        result = self.folder.shell.run(argv, timeout=grace + 40)
        if result.status == 0:
            return []
        return [f"process {line}" for line in result.text.splitlines() if line] or [result.stderr[-300:]]
