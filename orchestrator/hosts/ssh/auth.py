"""Log in, or say what the host wanted."""

import socket
import sys
import threading
import time

import paramiko

from orchestrator.errors import BedError
from orchestrator.hosts.ssh import keys
from orchestrator.hosts.ssh.config import Target

_ANSWER_S = 30.0
_APPROVAL_S = 300.0
_PAUSE_S = 1.0


def log_in(transport: paramiko.Transport, target: Target) -> None:
    wanted = _ask_without_key(transport, target)
    notes: list[str] = []
    accepted = ""
    transport.auth_timeout = _ANSWER_S
    with socket.socket(socket.AF_UNIX) as line:
        for name, key in keys.offers(target, line, notes) if "publickey" in wanted else ():
            try:
                wanted, accepted = transport.auth_publickey(target.user, key), name
            except paramiko.SSHException:
                notes.append(f"{name} was refused")
            if "publickey" not in wanted:
                break
            if not transport.is_active():
                notes.append("the host allows no more tries (set IdentityFile and IdentitiesOnly)")
                break
    if transport.is_authenticated():
        return
    place = f"{target.alias}: cannot log in as {target.user}"
    others = " or ".join(method for method in wanted if method != "publickey")
    if others and (accepted or "publickey" not in wanted):
        fact = f"{accepted} was accepted, but the host wants a second factor" if accepted else "the host takes no key"
        raise BedError(
            f"{place}: {fact}, and {others} is not supported. Ask for access by key alone, or run orchestrator on "
            "that host. For a bastion, log in with ssh's ControlMaster and use `ProxyCommand ssh -W %h:%p BASTION`."
        )
    notes = [f"{accepted} was accepted, but the host wants a second key", *notes] if accepted else notes
    raise BedError(
        f"{place}: {'; '.join(dict.fromkeys(notes)) or 'no key was found'}. "
        "Add a key to ssh-agent, or name one with IdentityFile or the topology's `ssh.key`."
    )


def _ask_without_key(transport: paramiko.Transport, target: Target) -> list[str]:
    """Return the methods that the host wants, which are none for Tailscale SSH and the like.

    Such a host may send a link as its banner, and hold back its answer until the user has approved the login there.
    """
    answered = threading.Event()

    def watch() -> None:
        began, shown = time.monotonic(), ""
        while not answered.wait(_PAUSE_S):
            if (banner := _banner(transport)) != shown:
                shown = banner
                print(f"{target.alias} says: {banner}", file=sys.stderr, flush=True)
            if time.monotonic() - began > (_APPROVAL_S if shown else _ANSWER_S):
                transport.close()
                return

    transport.auth_timeout = _APPROVAL_S + _ANSWER_S
    threading.Thread(target=watch, daemon=True).start()
    try:
        return transport.auth_none(target.user)
    except paramiko.BadAuthenticationType as refusal:
        return refusal.allowed_types
    except paramiko.AuthenticationException:
        if transport.is_active():
            return ["publickey"]
        if banner := _banner(transport):
            raise BedError(
                f"{target.alias}: the login as {target.user} was not approved. The host said: {banner.rstrip('.')}. "
                f"Check that `ssh {target.alias}` works, then run again."
            ) from None
        raise EOFError("it did not answer the login") from None
    finally:
        answered.set()


def _banner(transport: paramiko.Transport) -> str:
    """Unlike `get_banner`, this works after the connection has closed."""
    text = (getattr(transport.auth_handler, "banner", None) or b"").decode(errors="replace")
    return " ".join("".join(char if char.isprintable() else " " for char in text).split())
