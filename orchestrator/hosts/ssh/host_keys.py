"""Verify a host's key. An unknown key is accepted only on request, and a changed one never."""

import os
import re
import threading
from contextlib import suppress
from dataclasses import dataclass

import paramiko

from orchestrator.errors import BedError
from orchestrator.hosts.ssh.config import Target
from orchestrator.text import decode

_adding = threading.Lock()


@dataclass(frozen=True)
class KnownKey:
    marker: str
    kind: str
    blob: str
    place: str


def known_keys(target: Target) -> list[KnownKey]:
    """paramiko's own reader knows neither patterns nor markers, and fails on lines that have them."""
    found = []
    for path in target.known_hosts:
        with suppress(OSError), open(path, "rb") as file:
            for number, line in enumerate(decode(file.read(), path, "replace").split("\n"), 1):
                fields = line.split()
                marker = fields.pop(0) if fields and fields[0].startswith("@") else ""
                if len(fields) >= 3 and not fields[0].startswith("#") and _names(fields[0], target.known_as.lower()):
                    found.append(KnownKey(marker, fields[1], fields[2], f"{path}:{number}"))
    return found


def _names(patterns: str, name: str) -> bool:
    if patterns.startswith("|1|"):
        with suppress(ValueError, AssertionError):
            return paramiko.HostKeys.hash_host(name, patterns) == patterns
        return False
    matching = [
        pattern
        for pattern in patterns.lower().split(",")
        if re.fullmatch(re.escape(pattern.lstrip("!")).replace(r"\*", ".*").replace(r"\?", "."), name)
    ]
    return bool(matching) and not any(pattern.startswith("!") for pattern in matching)


def prefer_known(transport: paramiko.Transport, known: list[KnownKey]) -> None:
    """Ask for a kind of key that is on file, or a host with several would look changed."""
    options, kinds = transport.get_security_options(), {key.kind for key in known if not key.marker}
    options.key_types = sorted(
        options.key_types, key=lambda kind: re.sub(r"rsa-sha2-\d+", "ssh-rsa", kind) not in kinds
    )


def verify(target: Target, key: paramiko.PKey, known: list[KnownKey]) -> None:
    blob, shown = key.get_base64(), f"{key.get_name()} {key.fingerprint}"
    plain = [entry for entry in known if not entry.marker]
    if revoked := next((entry for entry in known if entry.marker == "@revoked" and entry.blob == blob), None):
        raise BedError(f"{target.alias}: its host key ({shown}) is revoked at {revoked.place}. Ask its administrator.")
    if any(entry.blob == blob for entry in plain):
        return
    if plain:
        raise BedError(
            f"{target.alias}: its host key has changed to {shown}, so the connection may be intercepted. "
            f"If the host was reinstalled, remove the old key at {plain[0].place}."
        )
    if not target.accept_new:
        certificates = (
            " Host certificates count only through an open ControlMaster."
            if any(entry.marker == "@cert-authority" for entry in known)
            else ""
        )
        raise BedError(
            f"{target.alias}: its host key ({shown}) is unknown.{certificates} "
            "Check it, then connect once with `ssh` or pass --accept-new-host-keys."
        )
    if target.known_hosts:
        _add(target.known_hosts[0], f"{target.known_as.lower()} {key.get_name()} {blob}\n")


def _add(path: str, line: str) -> None:
    with _adding:
        os.makedirs(os.path.dirname(path) or ".", mode=0o700, exist_ok=True)
        with open(path, "a+b") as file:
            if file.tell():
                file.seek(-1, os.SEEK_END)
                line = line if file.read(1) == b"\n" else f"\n{line}"
            file.write(line.encode())
