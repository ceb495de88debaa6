"""Copy the files and links that other hosts' folders lack."""

import hashlib
import os
import secrets
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from orchestrator.errors import BedError, OrchestratorError
from orchestrator.hosts.fanout import Results, fan_out
from orchestrator.hosts.pool import Host
from orchestrator.imaging.ship import scripts
from orchestrator.imaging.ship.scripts import Part
from orchestrator.imaging.ship.shipment import Delivery, Shipment, amount, arrival
from orchestrator.imaging.ship.survey import STAGING, Folder
from orchestrator.imaging.ship.transfer import Cargo, Consumer, Outcome, transfer
from orchestrator.progress import Progress

_STREAMS_AT_ONCE = 4  # Each takes one of the ten sessions that the source's sshd allows.
_PREPARE = 'mkdir -p "$1" && : >"$1/$2"'
_STORE = 'mkdir -p "${1%/*}" && umask 077 && cat >"$1"'


@dataclass(frozen=True)
class Wanted:
    """What a target must hold, by the names on the source."""

    files: list[str]
    links: dict[str, str]
    digests: Mapping[str, str] = field(default_factory=dict)
    """Those that are known without reading the file."""
    immutable: bool = False
    """Whether a name stands for its content, as in the Hub's cache.

    Another tool's file of the right size is then trusted, and one of ours that has changed is damaged, not edited.
    """


@dataclass(frozen=True)
class _Plan:
    parts: tuple[Part, ...]
    links: dict[str, tuple[str, bool]]

    @property
    def size(self) -> int:
        return sum(part.size - part.offset for part in self.parts)


def copy(origin: Folder, targets: Mapping[Folder, Wanted], what: str, progress: Progress) -> Shipment:
    """If any target fails, the others are finished first and one error tells of all that failed."""
    deliveries = {folder.host: Delivery() for folder in targets}
    others = [one for one in targets if (one.host.shell, one.path) != (origin.host.shell, origin.path)]
    job = _Job(origin, targets, what, progress, deliveries)
    job.learn_digests(others)
    planned = fan_out(others, job.plan).unwrap()
    plans = {one: plan for one, plan in planned.items() if plan.parts or plan.links or one.now.unfinished}
    fan_out(plans, lambda folder: _check_space(folder, what, plans[folder].size)).unwrap()
    errors: dict[Folder, OrchestratorError] = {}
    if plans:
        progress.say(f"Sending {what} from {origin.host} to {', '.join(str(folder.host) for folder in plans)}")
        errors = job.deliver(plans)
    Results[Folder, None]({}, errors).unwrap()
    return Shipment(origin.path, deliveries)


@dataclass
class _Job:
    origin: Folder
    targets: Mapping[Folder, Wanted]
    what: str
    progress: Progress
    deliveries: dict[Host, Delivery]
    records: dict[Folder, str] = field(default_factory=dict)

    def learn_digests(self, folders: list[Folder]) -> None:
        names = {
            name
            for folder in folders
            for name in self.targets[folder].files
            if name not in self.targets[folder].digests and not self._trusted(folder, name)
        }
        if unknown := sorted(name for name in names if not self.origin.now.digest(name)):
            size = sum(self.origin.now.files[name].size for name in unknown)
            self.progress.status(f"{self.origin.host}: hashing {amount(size)} of {self.what}")
            self.origin.hash(unknown)

    def _trusted(self, folder: Folder, name: str) -> bool:
        theirs, written = folder.now.files.get(name), folder.now.written.get(name)
        if not (self.targets[folder].immutable and theirs and theirs.size == self.origin.now.files[name].size):
            return False
        return written is None or written.digest == folder.now.digest(name)

    def plan(self, folder: Folder) -> _Plan:
        wanted, now, ours = self.targets[folder], folder.now, self.origin.now
        names = [name for name in wanted.files if not self._trusted(folder, name)]
        folder.hash(
            name
            for name in names
            if name in now.files and (now.files[name].size == ours.files[name].size or name in now.written)
        )
        parts, links, foreign = [], {}, []
        for name in sorted(names):
            file, digest = ours.files[name], wanted.digests.get(name) or ours.digest(name) or ""
            replaces = ""
            if name in now.files and now.digest(name) == digest:
                continue
            if name in now.files or name in now.links or name in now.others:
                written = None if name in now.links or name in now.others else now.written.get(name)
                if not (written and (wanted.immutable or written.digest == now.digest(name))):
                    foreign.append(name)
                    continue
                replaces = f"{now.files[name].size} {now.files[name].time}"
            staged_as = hashlib.sha256(os.fsencode(f"{digest} {name}")).hexdigest()
            offset = now.partial.get(staged_as, 0)
            parts.append(Part(name, file.size, digest, file.mode, staged_as, min(offset, file.size), replaces))
        for name, text in wanted.links.items():
            if now.links.get(name) != text:
                links[name] = (text, name in now.links)
                if now.links.get(name) != now.linked.get(name) if name in now.links else self._holds(folder, name):
                    foreign.append(name)
        # A file or a link where the source has a folder: writing below a link would land elsewhere.
        above = {str(up) for name in [*(part.name for part in parts), *links] for up in PurePosixPath(name).parents}
        foreign += sorted(name for name in above if name in now.files or (name in now.links and not wanted.immutable))
        if foreign:
            more = f" (and {len(foreign) - 1} more)" if len(foreign) > 1 else ""
            raise BedError(
                f"{folder.host}: {folder.path}/{foreign[0]}{more} differs from the one on {self.origin.host}, "
                "and is not as orchestrator wrote it. Move it away, or make the two the same."
            )
        return _Plan(tuple(parts), links)

    @staticmethod
    def _holds(folder: Folder, name: str) -> bool:
        return name in folder.now.files or name in folder.now.others

    def deliver(self, plans: dict[Folder, _Plan]) -> dict[Folder, OrchestratorError]:
        writers = _writers(list(plans))
        errors = self._attempt({one: plans[one] for one in writers.values.values()}, relay_only=False)
        for error in errors.values():
            self.progress.say(f"{str(error).rpartition('. ')[0]}. Trying again")

        def plan_again(folder: Folder) -> _Plan:
            folder.look()
            return self.plan(folder)

        again = fan_out(errors, plan_again)
        errors = writers.errors | again.errors | self._attempt(again.values, relay_only=True)
        for folder, writer in writers.values.items():
            if folder is not writer and writer not in errors:
                folder.remember(os.fsencode(self.records[writer]))
        return errors

    def _attempt(self, plans: dict[Folder, _Plan], relay_only: bool) -> dict[Folder, OrchestratorError]:
        """Targets that lack the same bytes share one stream."""
        stored = fan_out(plans, lambda folder: _store(folder, plans[folder]))
        groups: dict[str, list[Folder]] = {}
        for folder in stored.values:
            groups.setdefault(scripts.sending(self.origin.path, plans[folder].parts), []).append(folder)
        errors, slots = stored.errors, threading.Semaphore(_STREAMS_AT_ONCE)

        def stream(script: str) -> None:
            consumers = {one.host: Consumer(["sh", stored.values[one]], plans[one].size) for one in groups[script]}
            with slots:
                cargo = Cargo(self.what, script)
                outcomes = transfer(self.origin.host, cargo, consumers, self.progress, relay_only=relay_only)
            for folder in groups[script]:
                if error := self._accept(folder, outcomes[folder.host], stored.values[folder]):
                    errors[folder] = error

        fan_out(groups, stream).unwrap()
        return errors

    def _accept(self, folder: Folder, outcome: Outcome, script: str) -> BedError | None:
        host = folder.host
        self.deliveries[host] = self.deliveries[host].then(outcome.route, outcome.moved)
        self.records[folder] = self.records.get(folder, "") + outcome.output
        if outcome.status == 0:
            self.progress.say(arrival(host, self.what, self.deliveries[host]))
            return None
        with suppress(BedError):
            host.shell.run(["rm", "-f", script], timeout=5)
        return BedError(
            f"{host}: could not copy {self.what} from {self.origin.host}: {outcome.complaint.rstrip('.')}. "
            "Check the files and disks of both hosts, then run again: what arrived is kept."
        )


def _writers(folders: list[Folder]) -> Results[Folder, Folder]:
    """Mark each folder as unfinished, and choose who fills it: hosts that share it over NFS see each other's marks."""
    run = secrets.token_hex(6)
    marks = {f"mark-{run}-{number}": folder for number, folder in enumerate(folders)}

    def mark(name: str) -> None:
        folder = marks[name]
        result = folder.host.shell.run(["sh", "-c", _PREPARE, "sh", f"{folder.path}/{STAGING}", name])
        if result.status:
            raise BedError(
                f"{folder.host}: could not write to {folder.path}: {result.stderr}. "
                "Let the SSH account write there, or choose another path."
            )

    def writer(folder: Folder) -> Folder:
        if len(folders) == 1:
            return folder
        seen = folder.host.shell.run(["ls", f"{folder.path}/{STAGING}"]).text.split()
        return next((other for name, other in marks.items() if name in seen), folder)

    marked = fan_out(marks, mark)
    chosen = fan_out([marks[name] for name in marked.values], writer)
    return Results(chosen.values, chosen.errors | {marks[name]: error for name, error in marked.errors.items()})


def _store(folder: Folder, plan: _Plan) -> str:
    path = f"{folder.ledger}.{secrets.token_hex(6)}.sh"
    script = scripts.receiving(folder.path, folder.ledger, plan.parts, plan.links)
    folder.host.shell.script(f"write {path}", _STORE, path, stdin=os.fsencode(script))
    return path


def _check_space(folder: Folder, what: str, size: int) -> None:
    if size > folder.now.free:
        raise BedError(
            f"{folder.host}: {folder.path} has {amount(folder.now.free)} free, and {what} needs {amount(size)} more. "
            "Make room there."
        )
