"""The controller's side of `peer`: starting it on a host, its certificate, and the addresses to try."""

import json
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import cache
from importlib import resources
from ipaddress import ip_address
from typing import TypedDict, cast

from orchestrator.hosts.facts import Facts
from orchestrator.hosts.shell import Command

_START_S = 30
_BOOT = """
import json, sys, types
job = json.loads(sys.stdin.buffer.readline())
for name, text in job["modules"]:
    module = sys.modules["transfer." + name] = types.ModuleType("transfer." + name)
    module.__package__ = "transfer"
    exec(compile(text, name, "exec"), vars(module))
getattr(module, job["role"])(job)
"""


class Message(TypedDict, total=False):
    ports: dict[str, int]
    connected: bool
    moved: int
    status: int
    output: str


class Peer:
    """`peer.send` or `peer.receive` on a host. Its code and its secret travel on standard input."""

    def __init__(self, start: Callable[[list[str]], Command], python: str, role: str, **job: object) -> None:
        self.command = start([python, "-I", "-S", "-c", _BOOT])
        self.command.stream.settimeout(_START_S)
        self._buffer = b""
        self.tell(modules=_modules(), role=role, **job)

    def tell(self, **message: object) -> None:
        try:
            self.command.stream.sendall(json.dumps(message).encode() + b"\n")
        except (OSError, EOFError):
            self.command.close()

    def hear(self) -> Message:
        """Return the peer's next message, or an empty one if it has ended, is silent or makes no sense."""
        try:
            while b"\n" not in self._buffer:
                if not (data := self.command.stream.recv(65536)):
                    return {}
                self._buffer += data
            line, _, self._buffer = self._buffer.partition(b"\n")
            return cast(Message, dict(json.loads(line)))
        except (OSError, ValueError, TypeError):
            return {}


def addresses(source: Facts, target: Facts) -> list[str]:
    """The source's addresses that the target may reach. A subnet without the default route is likely the fabric."""
    theirs = [interface for _, interface in target.addresses]
    ours = sorted(source.addresses, key=lambda pair: pair[0] == source.default_interface)
    found = [str(mine.ip) for _, mine in ours if any(mine.ip in other.network for other in theirs)]
    found += [str(mine.ip) for _, mine in ours if str(mine.ip) == source.ssh_address]
    # Docker's bridge has the same address on every host.
    taken = {str(other.ip) for other in theirs}
    return [one for one in dict.fromkeys(found) if one not in taken and not ip_address(one).is_loopback][:3]


def new_identity() -> str:
    """A private key and its self-signed certificate, as PEM."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "orchestrator transfer")])
    now, skew = datetime.now(UTC), timedelta(days=2)
    builder = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), now - skew, now + skew)
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return (secret + builder.sign(key, hashes.SHA256()).public_bytes(pem)).decode()


@cache
def _modules() -> list[tuple[str, str]]:
    folder = resources.files("orchestrator.node.transfer")
    return [(name, (folder / f"{name}.py").read_text("utf-8")) for name in ("archive", "lanes", "peer")]
