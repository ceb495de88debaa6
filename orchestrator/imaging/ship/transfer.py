"""Run a producer on one host and feed its output to a consumer on each of the others, by the best route."""

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from orchestrator import interrupt
from orchestrator.errors import BedError
from orchestrator.hosts.fanout import fan_out
from orchestrator.hosts.pool import Host
from orchestrator.hosts.shell import CHUNK, Command
from orchestrator.imaging.ship import direct
from orchestrator.imaging.ship.shipment import Route, amount
from orchestrator.node.transfer.archive import ArchiveError, pieces
from orchestrator.node.transfer.lanes import SILENCE_S, Lane, spread
from orchestrator.progress import Progress

PATIENCE_S = 60.0


@dataclass(frozen=True)
class Cargo:
    what: str
    script: str
    """Writes the stream to standard output."""
    layers: Sequence[str] = ()
    """If the stream is an image archive, its layers."""


@dataclass(frozen=True)
class Consumer:
    argv: Sequence[str]
    expected: int
    """About how many bytes it will get."""
    omit: Sequence[str] = ()


@dataclass
class Outcome:
    route: Route = "relay"
    moved: int = 0
    status: int | None = None
    """The consumer's, if it gave one."""
    output: str = ""
    complaint: str = ""


def transfer(
    source: Host, cargo: Cargo, consumers: Mapping[Host, Consumer], progress: Progress, *, relay_only: bool = False
) -> dict[Host, Outcome]:
    """How each consumer ended. A failure of one, or of the source, is in the outcomes and is not raised."""
    job = _Transfer(source, cargo, consumers, relay_only)
    try:
        while not job.done.wait(0.25):
            if interrupt.requested():
                raise BedError(f"{source}: sending {cargo.what} was interrupted. Run again to finish it.")
            progress.status(job.describe())
    finally:
        with interrupt.shielded():
            job.close()
    if job.fault:
        raise job.fault
    return job.outcomes


class _Transfer:
    def __init__(self, source: Host, cargo: Cargo, consumers: Mapping[Host, Consumer], relay_only: bool) -> None:
        self.source, self.cargo, self.consumers = source, cargo, consumers
        self.outcomes = {host: Outcome() for host in consumers}
        self.done = threading.Event()
        self.fault: Exception | None = None
        self._routes = {
            host: direct.addresses(source.facts, host.facts)
            for host in consumers
            if host.facts.python and not (host.local or relay_only)
        }
        self._commands: list[Command] = []
        self._closed = False
        self._lanes: dict[Host, Lane] = {}
        self._receivers: dict[Host, direct.Peer] = {}
        self._source_complaint = ""
        threading.Thread(target=self._guarded, daemon=True).start()

    def describe(self) -> str:
        moved = {host: lane.sent for host, lane in list(self._lanes.items())}
        parts = (
            f"{host} {amount(moved.get(host, self.outcomes[host].moved))} of {amount(consumer.expected)}"
            for host, consumer in self.consumers.items()
        )
        return f"Sending {self.cargo.what}: {', '.join(parts)}"

    def close(self) -> None:
        self._closed = True
        for command in list(self._commands):
            command.close()

    def _open(self, host: Host, argv: Sequence[str]) -> Command:
        command = host.shell.open(argv)
        self._commands.append(command)
        if self._closed:
            command.close()
        return command

    def _guarded(self) -> None:
        try:
            self._run()
        except BedError as error:
            for outcome in self.outcomes.values():
                outcome.complaint = str(error)
        except Exception as error:
            self.fault = error
        finally:
            self.done.set()

    def _run(self) -> None:
        sender = self._start_sender()
        relayed = [host for host in self.consumers if host not in self._receivers]
        started = fan_out(relayed, lambda host: self._open(host, self.consumers[host].argv))
        jobs: list[Callable[[], None]] = [partial(self._follow, host) for host in self._receivers]
        for host, error in started.errors.items():
            self.outcomes[host].complaint = str(error)
        for host, command in started.values.items():
            command.stream.settimeout(SILENCE_S)
            end = partial(command.stream.shutdown, 1)
            self._lanes[host] = Lane(command.stream.sendall, end, self.consumers[host].omit)
            jobs.append(partial(self._collect, host, command))
        producer = self._produce(sender)
        pump = threading.Thread(target=self._pump, args=(producer,), daemon=True)
        pump.start()
        threads = [threading.Thread(target=job, daemon=True) for job in jobs]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        if failed := [outcome for outcome in self.outcomes.values() if outcome.status != 0]:
            pump.join(2)
            for outcome in failed:
                outcome.complaint = "; ".join(filter(None, [self._source_complaint, outcome.complaint]))

    def _start_sender(self) -> direct.Peer | None:
        """Our code on the source, if it can run there and has a use, with every receiver that can reach it."""
        python = self.source.facts.python
        addresses = sorted({address for route in self._routes.values() for address in route})
        if self.source.local or not python or not (addresses or self.cargo.layers):
            return None
        identity = direct.new_identity() if addresses else ""
        sender = direct.Peer(
            partial(self._open, self.source),
            python,
            "send",
            identity=identity,
            addresses=addresses,
            script=self._script(),
            layers=self.cargo.layers,
            patience=PATIENCE_S * 1.5,  # The relay's lane may itself be waiting for a target.
        )
        ports = sender.hear().get("ports")
        if ports is None:
            sender.command.close()
            return None

        def connect(host: Host) -> None:
            receiver = direct.Peer(
                partial(self._open, host),
                host.facts.python or "python3",
                "receive",
                identity=identity,
                endpoints=[(address, ports[address]) for address in self._routes[host] if address in ports],
                number=list(self.consumers).index(host),
                argv=self.consumers[host].argv,
            )
            if receiver.hear().get("connected"):
                self._receivers[host], self.outcomes[host].route = receiver, "direct"
            else:
                receiver.command.close()

        fan_out([host for host, route in self._routes.items() if ports.keys() & route], connect)
        return sender

    def _script(self) -> str:
        """In braces, so that sh reads it all before it writes anything."""
        return f"{{\n{self.cargo.script}\nexit\n}} </dev/null\n"

    def _produce(self, sender: direct.Peer | None) -> Command:
        if sender:
            omits = [lane.omit for lane in self._lanes.values()]
            sender.tell(
                direct=[
                    (n, one.omit) for n, (host, one) in enumerate(self.consumers.items()) if host in self._receivers
                ],
                relay=sorted(frozenset.intersection(*omits)) if omits else None,
            )
            return sender.command
        producer = self._open(self.source, ["sh"])
        with suppress(OSError, EOFError):
            producer.stream.sendall(os.fsencode(self._script()))
        return producer

    def _pump(self, producer: Command) -> None:
        if self._lanes:
            producer.stream.settimeout(SILENCE_S)
            with suppress(OSError, ArchiveError):
                spread(pieces(producer.stream.recv, self.cargo.layers), list(self._lanes.values()), PATIENCE_S)
        if producer.wait(1 if self._lanes else SILENCE_S) and (said := producer.errors()):
            self._source_complaint = f"{self.source} said: {said.splitlines()[-1]}"

    def _collect(self, host: Host, command: Command) -> None:
        outcome, lane, output = self.outcomes[host], self._lanes[host], bytearray()

        def read() -> None:
            while not self._closed:
                try:
                    if not (data := command.stream.recv(CHUNK)):
                        return
                    output.extend(data)
                except TimeoutError:
                    if not lane.alive:
                        return
                except OSError:
                    return

        reader = threading.Thread(target=read, daemon=True)
        reader.start()
        while reader.is_alive() and not lane.stalled:
            reader.join(0.25)
        outcome.moved, outcome.output = lane.sent, os.fsdecode(bytes(output))
        if lane.stalled:
            outcome.complaint = "it stopped reading"
        else:
            outcome.status = command.wait(10)
            outcome.complaint = _complaint(command, outcome)
        command.close()

    def _follow(self, host: Host) -> None:
        receiver, outcome = self._receivers[host], self.outcomes[host]
        receiver.command.stream.settimeout(SILENCE_S)
        while outcome.status is None and (message := receiver.hear()):
            outcome.moved, outcome.status = message["moved"], message.get("status")
            outcome.output = message.get("output", "")
        outcome.complaint = _complaint(receiver.command, outcome)


def _complaint(command: Command, outcome: Outcome) -> str:
    if outcome.status is None:
        return "the link was lost"
    return "" if outcome.status == 0 else (command.errors() or f"status {outcome.status}").splitlines()[-1]
