"""A node's supervisor as a shell, for short commands where a new way into the node would be slow to open."""

from collections.abc import Iterable, Sequence

from orchestrator.errors import BedError
from orchestrator.hosts.shell import Command, Result, Shell, Sink
from orchestrator.hosts.supervisor import Supervisor


class SupervisedShell(Shell):
    """Input and output are text, and errors are part of the output. What has to stream goes through `other`."""

    def __init__(self, supervisor: Supervisor, other: Shell) -> None:
        self.name = other.name
        self._supervisor, self._other = supervisor, other

    def open(self, argv: Sequence[str], on_stderr: Sink | None = None) -> Command:
        return self._other.open(argv, on_stderr)

    def run(
        self,
        argv: Sequence[str],
        stdin: bytes | Iterable[bytes] = b"",
        timeout: float = 30,
        on_stdout: Sink | None = None,
        on_stderr: Sink | None = None,
    ) -> Result:
        if on_stdout or on_stderr or not isinstance(stdin, bytes):
            return self._other.run(argv, stdin, timeout, on_stdout, on_stderr)
        status, text = self._supervisor.run(argv, timeout, stdin.decode())
        if status is None:
            raise BedError(f"{self.name}: {text}. Check the node.")
        return Result(status, text.encode(), text.strip() if status else "")

    def close(self) -> None:
        """The link belongs to the node."""
