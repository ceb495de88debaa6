"""A run folder: its inputs, lock, journal, attempts and summary."""

import fcntl
import itertools
import json
import os
import platform
import re
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from orchestrator import __version__
from orchestrator.errors import InputError
from orchestrator.node.files import Files
from orchestrator.secrets import all_spellings, hide_data, hide_in_assignment, hide_in_yaml, hide_values, secrets_in
from orchestrator.spec.playbook import Playbook
from orchestrator.store.files import draft_of, read_json, write_json, write_text
from orchestrator.store.originals import PROMPT_FILES, new_originals
from orchestrator.store.records import ClusterLock, Lock


class RunFolder:
    def __init__(self, path: Path, secrets: Iterable[str], hold: int, kind: str) -> None:
        self.path = path
        self.secrets = all_spellings(secrets)
        self.has_own_prompts = False
        """Whether a cell has private prompts, which any log of its nodes may then quote."""
        self._hold = hold
        earlier = Lock.read(path)
        if earlier and earlier.kind != kind:
            raise InputError(f"{path}: is the folder of a {earlier.kind} run. Choose another --out.")
        self.resumed = bool(earlier)
        self.id = earlier.run if earlier else os.urandom(6).hex()
        self._lock = Lock(
            run=self.id,
            kind=kind,
            orchestrator=__version__,
            controller={"python": platform.python_version(), "platform": platform.platform()},
            clusters=earlier.clusters if earlier else {},
        )

    @classmethod
    def open(
        cls,
        out: Path | None,
        playbook: Playbook,
        secrets: Iterable[str],
        resume: bool,
        sets: Sequence[str],
        kind: str = "matrix",
    ) -> "RunFolder":
        """Open a new folder, or with `resume` an earlier run's. Without `out`, that is the playbook's latest."""
        name = playbook.name if kind == "matrix" else f"{playbook.name}-{kind}"
        try:
            path = (_earlier(out, name, playbook.name) if resume else None) or _new(out, name)
            with ExitStack() as on_failure:
                hold = os.open(path, os.O_RDONLY)
                on_failure.callback(os.close, hold)
                _lock(hold, path)
                documents = [playbook.document, *(file.document for file in playbook.topologies.values())]
                found = secrets_in([*([document.text, document.data] for document in documents), *sets])
                run = cls(path, {*secrets, *found}, hold, kind)
                run._lock.set = run.hide([hide_in_assignment(text) for text in sets])
                run._lock.write(path)
                run._keep_inputs(playbook)
                on_failure.pop_all()
        except OSError as error:
            raise InputError(f"{out or 'runs'}: cannot hold a run: {error.strerror}. Choose another --out.") from None
        return run

    def close(self) -> None:
        os.close(self._hold)

    def discard_if_unused(self) -> bool:
        """After bad input, leave nothing that would stand in the way of the corrected command."""
        if unused := not self.resumed and not (self.path / "cells").exists():
            for made in self.path.iterdir():
                shutil.rmtree(made) if made.is_dir() else made.unlink()
            with suppress(OSError):
                self.path.rmdir()
        return unused

    def _keep_inputs(self, playbook: Playbook) -> None:
        """A file that has changed since the earlier run is kept beside its successor."""
        files = {"playbook.yaml": playbook.document}
        files |= {f"topologies/{file.topology.name}.yaml": file.document for file in playbook.topologies.values()}
        for name, document in files.items():
            path, text = self.path / "inputs" / name, hide_values(hide_in_yaml(document.text), self.secrets)
            if path.exists() and path.read_text(encoding="utf-8") != text:
                path.rename(path.with_suffix(f".before-{time.strftime('%Y%m%d-%H%M%S')}.yaml"))
            write_text(path, text)
        if self.resumed:
            with (self.path / "events.jsonl").open("a+b") as journal:  # A kill may have cut its last line.
                journal.seek(max(journal.tell() - 1, 0))
                journal.write(b"" if journal.read(1) in (b"", b"\n") else b"\n")

    def lock_cluster(self, key: str, facts: Mapping[str, object]) -> None:
        self._lock.clusters[key] = ClusterLock.model_validate(self.hide(facts))
        self._lock.write(self.path)

    def write(self, name: str | Path, value: Any) -> None:
        write_json(self.path / name, self.hide(value))

    def hide(self, value: Any) -> Any:
        """Return a copy of a text or of plain data without the run's secrets, and without any others that it shows."""
        return hide_data(value, known=self.secrets)

    def event(self, kind: str, **details: Any) -> None:
        with (self.path / "events.jsonl").open("a") as journal:
            journal.write(json.dumps({"time": round(time.time(), 3), "event": kind, **self.hide(details)}) + "\n")

    @contextmanager
    def recovering(self, cluster: str) -> Iterator[Path]:
        """Yield a folder for logs that are copied without their supervisor, which would have masked the secrets."""
        folder = self.path / "recovered" / cluster
        try:
            yield folder
        finally:
            copies = Files(str(folder))
            copies.secrets = frozenset(secret.encode() for secret in self.secrets)
            copies.mask_in_place(["**"])
            # Nothing here knows every prompt that a lost server had, so its logs cannot be filtered.
            found = sorted(folder.glob("*/"))
            if found and (self.has_own_prompts or any(path.name in PROMPT_FILES for path in folder.rglob("*"))):
                originals = new_originals(folder)
                for path in found:
                    shutil.move(path, originals)

    def attempts(self, cell: str) -> list[Path]:
        return attempts_in(self.path / "cells" / cell)

    def new_attempt(self, cell: str) -> Path:
        last = max((int(folder.name) for folder in self.attempts(cell)), default=0)
        folder = self.path / "cells" / cell / str(last + 1)
        folder.mkdir(parents=True)
        return folder


def attempts_in(cell: Path) -> list[Path]:
    return sorted((path for path in cell.glob("*") if path.name.isdecimal()), key=lambda path: int(path.name))


def _lock(hold: int, path: Path) -> None:
    try:
        fcntl.flock(hold, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise InputError(f"{path}: another controller is running in it. Wait for it, or end it.") from None
    except OSError:
        pass  # Some network file systems have no locks.


def _earlier(out: Path | None, name: str, playbook: str) -> Path | None:
    if out:
        if out.is_dir() and any(out.iterdir()) and not _is_run(out):
            raise InputError(f"{out}: is not a run's folder, or its lock.json is damaged. Choose another --out.")
        return out if _is_run(out) else None
    own = re.compile(rf"\d{{8}}-\d{{6}}-{re.escape(name)}(-\d+)?")
    for path in sorted(Path("runs").glob("*"), reverse=True):
        if own.fullmatch(path.name) and _is_run(path):
            # The number may also end another playbook's name.
            summary = read_json(path / "summary.json")
            if not isinstance(summary, dict) or summary.get("playbook", playbook) == playbook:
                return path
    return None


def _is_run(path: Path) -> bool:
    """A run writes over what its folder holds, and may discard all of it, so a likeness is not enough."""
    if not (path / "inputs").is_dir():
        return False
    if isinstance(lock := read_json(path / "lock.json"), dict) and "run" in lock:
        return True
    return all(one in (path / "inputs", draft_of(path / "lock.json")) for one in path.rglob("*"))


def _new(out: Path | None, playbook: str) -> Path:
    if out:
        return reserve(out)
    stem = Path("runs", f"{time.strftime('%Y%m%d-%H%M%S')}-{playbook}")
    return next(
        path for path in itertools.chain([stem], (Path(f"{stem}-{n}") for n in itertools.count(2))) if _take(path)
    )


def reserve(path: Path) -> Path:
    """A folder that holds an earlier run, or anything else, is never written into."""
    if not _take(path):
        raise InputError(
            f"{path}: is not empty, and evidence is never overwritten. Choose another --out, or --resume a run."
        )
    return path


def _take(path: Path) -> bool:
    path.mkdir(parents=True, exist_ok=True)
    if any(path.iterdir()):
        return False
    try:
        (path / "inputs").mkdir()  # Of two runs that start at once, one fails here.
    except FileExistsError:
        return False
    return True
