"""The user's keys and certificates, from the agent or from files, asking for a passphrase only as a last resort."""

import base64
import getpass
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import paramiko
from paramiko.agent import AgentKey, AgentSSH
from paramiko.pkey import PublicBlob

from orchestrator.hosts.ssh.config import Target

PASSPHRASE = "ORCHESTRATOR_SSH_PASSPHRASE"
_CERTIFICATE = "-cert-v01@openssh.com"
_KEY_FILE_MAGIC = b"openssh-key-v1\0"
_unlocking = threading.Lock()
_unlocked: dict[str, paramiko.PKey | None] = {}

Offers = Iterator[tuple[str, paramiko.PKey]]
"""What to log in with, and its name for an error."""


class _Form(paramiko.PKey):
    """A key with a certificate or without. The key itself stays unchanged, since it may serve many logins at once."""

    def __init__(self, key: paramiko.PKey, certificate: PublicBlob | None) -> None:
        self._key, self.public_blob = key, certificate

    def get_name(self) -> str:
        return self._key.get_name()

    def asbytes(self) -> bytes:
        return self._key.asbytes()

    def sign_ssh_data(self, data: bytes, algorithm: str | None = None) -> paramiko.Message:
        return self._key.sign_ssh_data(data, algorithm)


def offers(target: Target, line: socket.socket, notes: list[str]) -> Offers:
    """The named keys go first, since a host allows only a few tries. `notes` is told why a key cannot be offered."""
    in_agent, locked = _agent_keys(line, target), []
    for path in dict.fromkeys(name.removesuffix("-cert.pub") for name in target.keys):
        public = _public_blob(path)
        held = [key for key in in_agent if public and _same_key(key.blob, public)]
        in_agent = [key for key in in_agent if not any(key is one for one in held)]
        for key in held:
            yield from _forms(path, key, target, path)
        if not os.path.isfile(path) or any(key.blob == public for key in held):
            continue
        try:
            yield from _forms(path, _load(path, None), target, path)
        except (TypeError, paramiko.PasswordRequiredException):
            locked.append(path)
        except Exception as error:  # The parsers raise many kinds.
            notes.append(f"{path} cannot be read ({error})")
    for key in in_agent:
        # As for ssh, naming a certificate names the agent's key for it.
        if not target.only_these_keys or any(_certificates(key.blob, target, None)):
            yield from _forms("a key of the agent", key, target, None)
    for path in locked:
        if unlocked := _unlock(path):
            yield from _forms(path, unlocked, target, path)
        else:
            notes.append(f"{path} needs its passphrase (run ssh-add, or set {PASSPHRASE})")


def _agent_keys(line: socket.socket, target: Target) -> list[AgentKey]:
    """Each login has its own line to the agent, since paramiko's is not safe to share between threads."""
    agent = AgentSSH()
    if target.agent:
        with suppress(OSError, paramiko.SSHException):
            line.settimeout(120)  # The agent may be asking its user to confirm.
            line.connect(target.agent)
            agent._connect(line)  # type: ignore[attr-defined]
    for key in agent.get_keys():
        # With an inner key, paramiko has a certificate's plain key sign, which the agent may not hold.
        key.inner_key = None  # type: ignore[attr-defined]
    return list(agent.get_keys())


def _forms(name: str, key: paramiko.PKey, target: Target, path: str | None) -> Offers:
    """A key with each of its certificates, and then as it is."""
    for file, certificate in _certificates(key.asbytes(), target, path):
        yield file, _Form(key, certificate)
    yield name, _Form(key, None)


def _certificates(public: bytes, target: Target, path: str | None) -> Iterator[tuple[str, PublicBlob]]:
    beside = [f"{path.removesuffix('.pub')}-cert.pub"] if path else []
    for file in dict.fromkeys([*target.certificates, *beside]):
        certificate = _read_public(file)
        if certificate and certificate.key_blob != public and _same_key(certificate.key_blob, public):
            yield file, certificate


def _same_key(one: bytes, other: bytes) -> bool:
    """A certificate holds a nonce, then the fields of its key, then more."""

    def fields(blob: bytes) -> bytes:
        message = paramiko.Message(blob)
        if message.get_string().endswith(_CERTIFICATE.encode()):
            message.get_string()
        return message.get_remainder()

    shorter, longer = sorted((fields(one), fields(other)), key=len)
    return bool(shorter) and longer.startswith(shorter)


def _read_public(path: str) -> PublicBlob | None:
    with suppress(OSError, ValueError, paramiko.SSHException):
        return PublicBlob.from_file(path)
    return None


def _public_blob(path: str) -> bytes | None:
    """From the `.pub` file, or else from OpenSSH's private format, which leaves the public key unencrypted."""
    if public := _read_public(path if path.endswith(".pub") else f"{path}.pub"):
        return public.key_blob
    with suppress(OSError, ValueError):
        data = base64.b64decode("".join(Path(path).read_text().strip().splitlines()[1:-1]))
        if data.startswith(_KEY_FILE_MAGIC):
            message = paramiko.Message(data.removeprefix(_KEY_FILE_MAGIC))
            for _ in ("cipher", "derivation", "its options"):
                message.get_string()
            message.get_int()
            return message.get_string()
    return None


def _load(path: str, passphrase: str | None) -> paramiko.PKey:
    return paramiko.PKey.from_path(path, passphrase and passphrase.encode())  # type: ignore[arg-type]


def _unlock(path: str) -> paramiko.PKey | None:
    """Asks once for each key, however many hosts want it."""
    with _unlocking:
        if path not in _unlocked:
            _unlocked[path] = None
            for passphrase in _passphrases(f"Passphrase for {path}: "):
                with suppress(ValueError, TypeError, paramiko.SSHException):
                    _unlocked[path] = _load(path, passphrase)
                    break
        return _unlocked[path]


def _passphrases(prompt: str) -> Iterator[str]:
    if given := os.environ.get(PASSPHRASE):
        yield given
    elif sys.stdin and sys.stdin.isatty():
        with suppress(EOFError):
            yield from (getpass.getpass(f"\n{prompt}") for _ in range(3))
    elif helper := os.environ.get("SSH_ASKPASS"):
        with suppress(OSError, subprocess.TimeoutExpired):
            yield subprocess.run([helper, prompt], capture_output=True, text=True, timeout=120).stdout.rstrip("\n")
