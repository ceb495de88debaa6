"""The process runtime: a node is a supervisor and its descendants, straight on the host."""

import json

from orchestrator.errors import BedError
from orchestrator.hosts.runtime import HostRuntime
from orchestrator.hosts.shell import Command, Sink
from orchestrator.node.ledger import LABEL
from orchestrator.node.processes import MARKER

# The node's environment may have been deleted since it started, and any Python can do this.
_PYTHON = """python=$1
command -v "$python" >/dev/null || python=python3
"""
_START = f'export {LABEL}="$1"; shift; exec "$@"'
_FOLDER_GONE = 66
_REAP = f"""{_PYTHON}
if [ -e "$2/node.json" ] && [ -e "$2/node/ledger.py" ]; then
    [ -e "$2/supervisor.sock" ] || [ -e "$2/processes.json" ] || exit 0
    "$python" -I -S "$2/node" reap "$3"
    status=$?
    [ ! -e "$2/node.json" ] || exit $status
fi
printf '%s\\n' "$2/node" "{MARKER}=${{2##*/}}/" | grep -qsFf - /proc/[0-9]*/cmdline /proc/[0-9]*/environ || exit 0
exit {_FOLDER_GONE}
"""
_REAP_WITH_A_NEW_PROGRAM = f"""{_PYTHON}
scratch=$(mktemp -d) || exit
trap 'rm -rf "$scratch"' EXIT
tar -xmof - -C "$scratch" && "$python" -I -S "$scratch/node" reap "$3" "$2"
"""


class ProcessRuntime(HostRuntime):
    @property
    def inside(self) -> str:
        return self.folder.path

    def execute(self, argv: list[str], on_stderr: Sink | None = None) -> Command:
        return self.host.shell.open(argv, on_stderr)

    def start(self) -> None:
        result = self.folder.shell.run(
            ["sh", "-c", _START, "sh", json.dumps(self.folder.label), *self.program("daemon")]
        )
        if result.status:
            raise BedError(
                f"{self.folder.record['node']}: the supervisor did not start with {self.python}: "
                f"{result.stderr[-600:]}. It needs Python 3.9 or later."
            )

    def remove(self, grace: float) -> list[str]:
        shell, args = self.folder.shell, ["sh", self.python, self.folder.path, str(grace)]
        result = shell.run(["sh", "-c", _REAP, *args], timeout=grace + 70)
        if result.status == _FOLDER_GONE:
            result = shell.run(["sh", "-c", _REAP_WITH_A_NEW_PROGRAM, *args], self.folder.archive(), grace + 70)
        if result.status == 0:
            return []
        return [f"process {line}" for line in result.text.splitlines() if line] or [result.stderr[-300:]]
