"""`Cluster` and `Server`: what a caller holds."""

import os
import secrets
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Self

from orchestrator.api.diagnosis import Diagnosis, ServerError, StrPath
from orchestrator.api.serving import Serving
from orchestrator.engines import load_playbook
from orchestrator.errors import BedError, InputError, OrchestratorError
from orchestrator.hosts.pool import Pool
from orchestrator.interrupt import run_shielded
from orchestrator.plan.commands import cell_to_serve
from orchestrator.spec.topology import load_topology


class Server:
    """A server that is ready, with its router if it has roles. `Cluster.serve` makes it."""

    def __init__(self, serving: Serving) -> None:
        self._serving = serving

    def __repr__(self) -> str:
        return f"<Server {self._serving.playbook.name} at {self.url}>"

    @property
    def url(self) -> str:
        """`http://HOST:PORT`, as this process reaches it."""
        return self._serving.url

    @property
    def model(self) -> str:
        """The name to put in requests. Empty if a custom engine's playbook has none."""
        return self._serving.model

    def logs(self) -> dict[str, str]:
        """All that the server has printed so far, by node, or with roles by `prefill-0 on node-a`."""
        files = self._still_there().log_files()
        return {name: path.read_text("utf-8", "replace") if path.exists() else "" for name, path in files.items()}

    def diagnose(self) -> Diagnosis:
        """The first cause of what has gone wrong so far. Its category is `none` if nothing has."""
        return self._still_there().diagnose()

    def _still_there(self) -> Serving:
        if not self._serving.folder.exists():
            raise InputError(f"{self._serving.folder}: the logs are deleted. Ask inside the cluster's `with` block.")
        return self._serving


class Cluster:
    """The hosts of a topology, for the length of a `with` block.

    `topology` is a path or a shipped name; without it each playbook names its own. `hosts` replaces its ssh
    destinations. The evidence of failures is kept under `out`.
    """

    def __init__(self, topology: StrPath | None = None, *, hosts: Sequence[str] = (), out: StrPath = "runs") -> None:
        self._hosts = [host.strip() for host in (hosts.split(",") if isinstance(hosts, str) else hosts) if host.strip()]
        self._topology: str | None = None
        if topology is not None:
            self._topology = str(load_topology(os.fspath(topology), self._hosts).document.path.absolute())
        self._out = Path(out).absolute()
        self._pool: Pool | None = None
        self._servings: list[Serving] = []

    def __enter__(self) -> Self:
        if self._pool:
            raise InputError("Cluster: its `with` block is already open. Make another Cluster.")
        self._pool, self._made_out = Pool(), not self._out.exists()
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        problems: list[str] = []
        run_shielded(lambda: self._close(problems))
        _report(problems, error)

    def _close(self, problems: list[str]) -> None:
        pool, self._pool = self._pool, None
        servings, self._servings = self._servings, []
        with ExitStack() as stack:
            if pool:
                stack.enter_context(pool)
            stack.callback(self._tidy, servings)
            for serving in servings:
                stack.callback(lambda one: problems.extend(one.stop()), serving)

    def _tidy(self, servings: list[Serving]) -> None:
        for serving in servings:
            if not serving.kept:
                shutil.rmtree(serving.folder, ignore_errors=True)
        if self._made_out:
            with suppress(OSError):
                self._out.rmdir()

    @contextmanager
    def serve(self, playbook: StrPath, *, cell: str | None = None) -> Iterator[Server]:
        """Serve the playbook's base, or the cell with that id, for the length of a `with` block."""
        if self._pool is None:
            raise InputError("Cluster.serve: the cluster is not open. Call it inside `with Cluster(...) as cluster:`.")
        loaded = load_playbook(os.fspath(playbook), self._topology, self._hosts)
        name = f"{time.strftime('%Y%m%d-%H%M%S')}-{loaded.name}-{secrets.token_hex(3)}"
        serving = Serving(loaded, cell_to_serve(loaded, cell), self._out / name)
        self._servings.append(serving)
        problems: list[str] = []
        try:
            serving.start(self._pool)
            yield Server(serving)
            serving.check()
        except BaseException as error:
            _stop_after(serving, error)
            raise
        run_shielded(lambda: problems.extend(serving.stop()))
        _report(problems, None)


def _stop_after(serving: Serving, error: BaseException) -> None:
    """Capture, then stop. What goes wrong here is noted, and never replaces `error`."""
    # A skipped test and a generator that is dropped are no failures. pytest is not imported for the sake of a name.
    harmless = isinstance(error, GeneratorExit) or type(error).__name__ in ("Skipped", "SkipTest")

    def work() -> None:
        try:
            if not harmless and not (isinstance(error, ServerError) and serving.kept):
                for problem in serving.keep():
                    error.add_note(f"Missing from the evidence: {problem}")
                if serving.url:
                    error.add_note(f"The server's diagnosis: {serving.diagnose()}")
        except (OrchestratorError, OSError) as trouble:
            error.add_note(f"Missing from the evidence: {trouble}")
        finally:
            try:
                _report(serving.stop(), error)
            except OSError as trouble:
                _report([str(trouble)], error)
        if serving.kept:
            error.add_note(f"The evidence is in {serving.folder}")

    run_shielded(work)


def _report(problems: list[str], error: BaseException | None) -> None:
    if error is not None:
        for problem in problems:
            error.add_note(f"Clean-up: {problem}")
    elif problems:
        raise BedError(problems)
