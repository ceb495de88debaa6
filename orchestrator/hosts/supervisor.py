"""The typed client of a node's supervisor. It is the only caller of the link, and it sets every deadline."""

import json
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, cast

from orchestrator.errors import BedError
from orchestrator.hosts.link import Link
from orchestrator.node.protocol import Claimant, Handover, Hello, Holder, JobKind, Kernels, Poll, Victim

_SLOW_UPLOAD = 200_000  # bytes a second


class Piece(NamedTuple):
    path: str
    end: int
    """The offset in the file at which the piece ends."""
    data: memoryview


class Output(NamedTuple):
    status: int | None
    """This is None if the program could not be run, or ran out of time."""
    text: str


class Response(NamedTuple):
    status: int | None
    text: str
    """The body, or without a status the reason why there is no answer."""


def answer_in(output: str, prefix: str) -> dict[str, Any] | None:
    """Return the last whole line of JSON that one of the node's programs printed after `prefix`."""
    for line in reversed(output.splitlines()):
        if line.startswith(prefix):
            with suppress(ValueError):
                return dict(json.loads(line.removeprefix(prefix)))
    return None


class Supervisor:
    def __init__(self, link: Link) -> None:
        self.link = link

    def hello(self, takes: float = 0) -> Hello:
        reply = self.link.call("hello", takes)
        # A cluster from the first release must still be shown by `status` and ended by `down`.
        return cast(Hello, {"protocol": 1, "silent_s": 0, "handover": reply.get("memo"), **reply})

    def hold(self, holder: Holder) -> Hello:
        """Take the node if it is free. The reply's `held_by` says who has it now."""
        return cast(Hello, self.link.call("hold", by=holder))

    def release(self, handover: Handover) -> None:
        self.link.call("release", handover=handover)

    def claim(self, gpus: Sequence[str]) -> dict[str, Claimant]:
        """Claim all of the GPUs or none, and return the holders of those that are taken."""
        return dict(self.link.call("claim", gpus=gpus)["taken"])

    def reserve_ports(self, preferred: Mapping[str, tuple[int, int]], fixed: Sequence[int]) -> dict[str, int]:
        reply = self.link.call("ports", preferred=preferred, fixed=fixed)
        if reply["busy"]:
            raise BedError(
                f"{self.link.node}: port {reply['busy'][0]} is in use by something else. "
                "Free it, or remove `port` from `serve` to get a free one."
            )
        return dict(reply["ports"])

    def configure(self, env: Mapping[str, str], secrets: Sequence[str], files: Mapping[str, str]) -> Poll:
        return cast(Poll, self.link.call("configure", env=env, secrets=secrets, files=files))

    def write(self, files: Mapping[str, str]) -> None:
        self.link.call("write", sum(map(len, files.values())) // _SLOW_UPLOAD, files=files)

    def remove(self, pattern: str) -> None:
        self.link.call("remove", patterns=[pattern])

    def start(
        self,
        name: str,
        argv: Sequence[str],
        log: str,
        kind: JobKind = "tool",
        *,
        env: Mapping[str, str] | None = None,
        without: Sequence[str] = (),
        health: tuple[str, int] | None = None,
        health_path: str = "/health",
        key: str = "",
    ) -> None:
        """Start a job in the node's environment, less the variables in `without`, and with its own `env` on top."""
        options = {"env": env, "without": without, "health": health, "health_path": health_path, "key": key}
        self.link.call("start", 0, name=name, argv=argv, log=log, kind=kind, **options)

    def stop(self, names: Sequence[str], grace: float) -> None:
        """End these jobs in order, and raise if any of their processes is left."""
        if left := self.link.call("stop", len(names) * (grace + 25), names=names, grace=grace)["left"]:
            raise BedError(f"{self.link.node}: still there after SIGKILL: {', '.join(left)}. Check the host.")

    def poll(self, seen: int = -1, wait: float = 0, documents: Sequence[str] = (), verify: bool = False) -> Poll:
        return cast(Poll, self.link.call("poll", wait, seen=seen, wait=wait, documents=documents, verify=verify))

    def watch(self, file: str | None, gpus: Sequence[str] = ()) -> None:
        self.link.call("watch", file=file, gpus=gpus)

    def capture(self, folder: str, limit: float, gently: bool = False, hung: bool = False) -> None:
        self.link.call("capture", limit + 5, folder=folder, limit=limit, gently=gently, hung=hung)

    def kernels(self, folder: str, limit: float, ask: bool) -> Kernels:
        reply = self.link.call("kernels", limit + 5, folder=folder, limit=limit, ask=ask)
        return Kernels(spinning=reply["spinning"], processes=reply["processes"])

    def inject(self, action: str, token: str, job: str | None) -> Victim:
        reply = self.link.call("fault", action=action, token=token, job=job)
        return Victim(pid=reply["pid"], title=reply["title"])

    def read(
        self, patterns: Sequence[str], offsets: Mapping[str, int], final: bool
    ) -> Iterator[tuple[list[Piece], int]]:
        """Yield what the files have gained, in batches, each with the bytes that are left."""
        left, offsets = 1, dict(offsets)
        while left:
            reply = self.link.call("fetch", patterns=patterns, offsets=offsets, final=final)
            data, left, pieces = memoryview(reply["data"]), reply["left"], []
            for path, offset, length in reply["pieces"]:
                pieces.append(Piece(path, offset + length, data[:length]))
                data, offsets[path] = data[length:], offset + length
            yield pieces, left

    def read_text(self, pattern: str) -> str:
        """Return the first few megabytes of the files."""
        pieces, _ = next(self.read([pattern], {}, final=True))
        return b"".join(piece.data for piece in pieces).decode(errors="replace")

    def run(self, argv: Sequence[str], limit: float, stdin: str = "") -> Output:
        reply = self.link.call("run", limit, argv=argv, limit=limit, **({"stdin": stdin} if stdin else {}))
        return Output(reply["status"], reply["output"])

    def run_as_job(
        self, name: str, argv: Sequence[str], log: str, limit: float, meanwhile: Callable[[], object] = list
    ) -> Output:
        """Run a long program, leaving the link free for the lease and for clean-up after Ctrl-C."""
        self.start(name, argv, log)
        status, seen, deadline = None, -1, time.monotonic() + limit
        while status is None and time.monotonic() < deadline:
            polled = self.poll(seen, wait=0.5)
            status, seen = polled["jobs"][name]["exit"], polled["version"]
            meanwhile()
        self.stop([name], grace=0)
        return Output(status, self.read_text(log))

    def get(self, host: str, port: int, path: str, limit: float, post: bool = False) -> Response:
        method = {"method": "POST"} if post else {}
        reply = self.link.call("get", limit, host=host, port=port, path=path, limit=limit, **method)
        return Response(reply["status"], reply["data"].decode(errors="replace"))

    def refusal(self, host: str, port: int, limit: float) -> str | None:
        """Wait for a TCP port to accept the node, and return the reason if it does not."""
        return cast(str | None, self.link.call("reaches", 2 * limit, host=host, port=port, limit=limit)["refusal"])

    def halt(self, grace: float) -> None:
        """End every job for good, and leave the supervisor running."""
        self.link.call("halt", 2 * grace + 45, grace=grace)

    def shutdown(self, grace: float) -> None:
        self.link.call("shutdown", 2 * grace + 45, grace=grace)
