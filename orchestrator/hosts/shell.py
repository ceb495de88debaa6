"""A way to run commands on one host."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Protocol

from orchestrator.errors import BedError, LinkError

Sink = Callable[[bytes], object]
CHUNK = 1 << 20


class Stream(Protocol):
    """A command's standard input and output. Sockets and SSH channels both are one."""

    def sendall(self, data: bytes, /) -> None: ...
    def recv(self, size: int, /) -> bytes: ...
    def settimeout(self, seconds: float | None, /) -> None: ...
    def shutdown(self, how: int, /) -> None: ...


class Command(ABC):
    """A running command. Its standard error is drained in the background."""

    stream: Stream

    def __init__(self, read_errors: Callable[[], bytes], on_stderr: Sink | None) -> None:
        self._errors = b""
        self._drainer = threading.Thread(target=self._drain, args=(read_errors, on_stderr), daemon=True)
        self._drainer.start()

    def _drain(self, read: Callable[[], bytes], on_stderr: Sink | None) -> None:
        with suppress(OSError, ValueError):
            while data := read():
                self._errors = (self._errors + data)[-16384:]
                if on_stderr:
                    on_stderr(data)

    def errors(self) -> str:
        """The end of its standard error, once it has ended."""
        self._drainer.join(1)
        return self._errors.decode(errors="replace").strip()

    @abstractmethod
    def wait(self, timeout: float) -> int | None:
        """The exit status, or None if there is none in time or the link was lost."""

    @abstractmethod
    def is_open(self) -> bool: ...

    @abstractmethod
    def close(self) -> None: ...


@dataclass(frozen=True)
class Result:
    status: int
    stdout: bytes
    stderr: str

    @property
    def text(self) -> str:
        return self.stdout.decode(errors="replace")


class Shell(ABC):
    name: str

    @abstractmethod
    def open(self, argv: Sequence[str], on_stderr: Sink | None = None) -> Command: ...

    @abstractmethod
    def close(self) -> None: ...

    def run(
        self,
        argv: Sequence[str],
        stdin: bytes | Iterable[bytes] = b"",
        timeout: float = 30,
        on_stdout: Sink | None = None,
        on_stderr: Sink | None = None,
    ) -> Result:
        """Run to the end. `timeout` bounds each silence, so a long transfer that keeps moving is never cut."""
        chunks: list[bytes] = []
        with closing(self.open(argv, on_stderr)) as command:
            command.stream.settimeout(timeout)
            feeder = _Feeder(command.stream, [stdin] if isinstance(stdin, bytes) else stdin)
            while data := self._receive(command, feeder, argv[0], timeout):
                (on_stdout or chunks.append)(data)
            status = command.wait(timeout)
            if feeder.error:
                raise feeder.error
            if status is None:
                raise LinkError(f"{self.name}: the link was lost while `{argv[0]}` ran. Check the host.")
            return Result(status, b"".join(chunks), command.errors())

    def _receive(self, command: Command, feeder: "_Feeder", program: str, timeout: float) -> bytes:
        while True:
            sent = feeder.sent
            try:
                return command.stream.recv(CHUNK)
            except TimeoutError:
                if feeder.sent == sent:
                    raise LinkError(
                        f"{self.name}: `{program}` gave no answer for {timeout:g} s. Check the host and its load."
                    ) from None
            except OSError:
                return b""

    def script(self, what: str, text: str, *args: str, stdin: bytes = b"", timeout: float = 30) -> str:
        """The output of a POSIX script that must succeed. Values travel as `$1`, `$2`, never in its text."""
        result = self.run(["sh", "-c", text, "sh", *args], stdin, timeout)
        if result.status:
            raise BedError(f"{self.name}: could not {what}: {result.stderr or result.text.strip() or result.status}")
        return result.text


class _Feeder:
    """Writes a command's input in the background, since the command may write before it has read everything."""

    def __init__(self, stream: Stream, chunks: Iterable[bytes]) -> None:
        self.sent = 0
        self.error: Exception | None = None
        threading.Thread(target=self._feed, args=(stream, chunks), daemon=True).start()

    def _feed(self, stream: Stream, chunks: Iterable[bytes]) -> None:
        try:
            for chunk in chunks:
                try:
                    stream.sendall(chunk)
                except (OSError, EOFError):
                    return  # The command stopped reading, and its status will say why.
                self.sent += len(chunk)
        except Exception as error:
            self.error = error
        finally:
            with suppress(OSError, EOFError):
                stream.shutdown(1)
