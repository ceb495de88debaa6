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


class LoginError(BedError):
    """The host was reached, but this client could not log in. Another client may."""

    def __init__(self, target: Target, fact: str, remedy: str = "", only_keys: bool = False) -> None:
        super().__init__(f"{target.alias}: cannot log in as {target.user}: {fact}. {remedy}".strip())
        self.target, self.fact, self.remedy, self.only_keys = target, fact, remedy, only_keys

    def followed_by(self, later: "LoginError") -> "LoginError":
        """Return one error for both clients. Where a host takes only keys, the first has said all there is to say."""
        if later.target != self.target:
            return later
        if self.only_keys:
            return self
        return LoginError(self.target, f"{self.fact}; {later.fact}", f"{self.remedy} {later.remedy}".strip())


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
    others = " or ".join(method for method in wanted if method != "publickey")
    if others and accepted:
        raise LoginError(target, f"{accepted} was accepted, but the host wants a second factor ({others})")
    if others and "publickey" not in wanted:
        raise LoginError(target, f"the host takes no key, only {others}")
    notes = [f"{accepted} was accepted, but the host wants a second key", *notes] if accepted else notes
    raise LoginError(
        target,
        "; ".join(dict.fromkeys(notes)) or "no key was found",
        "Add a key to ssh-agent, or name one with IdentityFile or the topology's `ssh.key`.",
        only_keys=not others,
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
