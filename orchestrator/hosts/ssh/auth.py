"""Log in with the user's keys: from the agent or from files, asking for a passphrase only as a last resort."""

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
from paramiko.agent import AgentSSH

from orchestrator.errors import BedError
from orchestrator.hosts.ssh.config import Target

PASSPHRASE = "ORCHESTRATOR_SSH_PASSPHRASE"
_unlocking = threading.Lock()
_unlocked: dict[str, paramiko.PKey | None] = {}


def log_in(transport: paramiko.Transport, target: Target) -> None:
    notes: list[str] = []
    with socket.socket(socket.AF_UNIX) as line:
        try:
            transport.auth_none(target.user)  # Enough for Tailscale SSH and the like.
        except paramiko.AuthenticationException:
            for name, key in _candidates(target, _agent_keys(line, target), notes):
                try:
                    transport.auth_publickey(target.user, key)
                    break
                except paramiko.SSHException:
                    notes.append(f"{name} was refused")
                    if not transport.is_active():
                        notes.append("the host allows no more tries (set IdentityFile and IdentitiesOnly)")
                        break
    if not transport.is_authenticated():
        raise BedError(
            f"{target.alias}: cannot log in as {target.user}: {'; '.join(notes) or 'no key was found'}. "
            "Add a key to ssh-agent, or name one with IdentityFile or the topology's `ssh.key`."
        )


def _agent_keys(line: socket.socket, target: Target) -> list[paramiko.PKey]:
    """Each login has its own line to the agent, since paramiko's is not safe to share between threads."""
    agent = AgentSSH()
    if target.agent:
        with suppress(OSError, paramiko.SSHException):
            line.settimeout(120)  # The agent may be asking its user to confirm.
            line.connect(target.agent)
            agent._connect(line)  # type: ignore[attr-defined]
    return list(agent.get_keys())


def _candidates(target: Target, in_agent: list[paramiko.PKey], notes: list[str]) -> Iterator[tuple[str, paramiko.PKey]]:
    """The named keys go first, since a host allows only a few tries."""
    locked = []
    for path in filter(os.path.isfile, dict.fromkeys(target.keys)):
        public = _public_blob(path)
        if held := next((key for key in in_agent if key.get_base64() == public), None):
            in_agent.remove(held)
            yield path, held
            continue
        try:
            yield from _with_certificates(path, _load(path, None), target)
        except (TypeError, paramiko.PasswordRequiredException):
            locked.append(path)
        except Exception as error:  # The parsers raise many kinds.
            notes.append(f"{path} cannot be read ({error})")
    if not target.only_these_keys:
        yield from (("a key of the agent", key) for key in in_agent)
    for path in locked:
        if key := _unlock(path):
            yield from _with_certificates(path, key, target)
        else:
            notes.append(f"{path} needs its passphrase (run ssh-add, or set {PASSPHRASE})")


def _public_blob(path: str) -> str | None:
    with suppress(OSError, IndexError, ValueError):
        return Path(path if path.endswith(".pub") else f"{path}.pub").read_text().split()[1]
    return None


def _load(path: str, passphrase: str | None) -> paramiko.PKey:
    return paramiko.PKey.from_path(path, passphrase and passphrase.encode())  # type: ignore[arg-type]


def _with_certificates(path: str, key: paramiko.PKey, target: Target) -> Iterator[tuple[str, paramiko.PKey]]:
    yield path, key
    for certificate in target.certificates:
        with suppress(OSError, ValueError):
            key.load_certificate(certificate)
            yield certificate, key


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
