"""What the user's SSH configuration says about a destination.

OpenSSH's own client resolves it (`ssh -G`, which connects nowhere), so `Include`, `Match` and every default
mean exactly what they mean to `ssh`.
"""

import os
import pwd
import re
import socket
import subprocess
from contextlib import suppress
from dataclasses import dataclass

from orchestrator.errors import BedError, InputError
from orchestrator.spec.topology import SshOptions


@dataclass(frozen=True)
class Target:
    alias: str
    hostname: str
    port: int
    user: str
    keys: tuple[str, ...]
    certificates: tuple[str, ...]
    only_these_keys: bool
    agent: str | None
    known_as: str
    """The host's name in known_hosts files."""
    known_hosts: tuple[str, ...]
    """New keys are added to the first."""
    accept_new: bool
    jumps: tuple[str, ...]
    proxy_command: str | None
    timeout: float


def resolve(destination: str, options: SshOptions) -> Target:
    found = _ask_openssh(destination, options)

    def one(key: str) -> str | None:
        return None if (value := found.get(key, ["none"])[0]) == "none" else value

    hostname, port, user = found["hostname"][0], int(found["port"][0]), found["user"][0]
    alias = found.get("host", [destination])[0]
    tokens = {"%": "%", "h": hostname, "p": str(port), "r": user, "n": alias, "d": os.path.expanduser("~")}
    tokens |= {
        "l": socket.gethostname(),
        "i": str(os.getuid()),
        "u": account.pw_name if (account := _account()) else user,
    }

    def expand(text: str) -> str:
        return re.sub(r"%(.)", lambda token: tokens.get(token[1], token[0]), text)

    def path(text: str) -> str:
        return os.path.expandvars(os.path.expanduser(expand(text)))

    files = f"{one('userknownhostsfile') or ''} {one('globalknownhostsfile') or ''}"
    agent = found.get("identityagent", ["SSH_AUTH_SOCK"])[0]
    proxy = one("proxycommand")
    return Target(
        alias=destination,
        hostname=hostname,
        port=port,
        user=user,
        keys=tuple(filter(None, [options.key, *map(path, found.get("identityfile", []))])),
        certificates=tuple(map(path, found.get("certificatefile", []))),
        only_these_keys=one("identitiesonly") == "yes",
        agent=os.environ.get(agent) if agent == "SSH_AUTH_SOCK" else None if agent == "none" else path(agent),
        known_as=one("hostkeyalias") or (hostname if port == 22 else f"[{hostname}]:{port}"),
        known_hosts=tuple(
            filter(
                None, [options.known_hosts, *(_in_home(path(file)) for file in re.split(r" (?=[/~])", files.strip()))]
            )
        ),
        accept_new=options.accept_new_host_keys or one("stricthostkeychecking") in ("accept-new", "false", "no"),
        jumps=tuple(filter(None, (one("proxyjump") or "").split(","))),
        proxy_command=proxy and expand(proxy),
        timeout=float(one("connecttimeout") or 0) or 15,
    )


def _account() -> pwd.struct_passwd | None:
    with suppress(KeyError):
        return pwd.getpwuid(os.getuid())
    return None


def _in_home(path: str) -> str:
    """OpenSSH takes `~` from the password file. CI systems set HOME, and expect that to count."""
    account = _account()
    default = f"{account.pw_dir.rstrip('/')}/.ssh/" if account else "~/.ssh/"
    return os.path.expanduser(f"~/.ssh/{path.removeprefix(default)}") if path.startswith(default) else path


def _ask_openssh(destination: str, options: SshOptions) -> dict[str, list[str]]:
    for key in ("config", "key"):
        if (file := getattr(options, key)) and not os.path.isfile(file):
            raise InputError(f"ssh.{key}: {file} is not a file. Correct the path in the topology.")
    config, account = options.config, _account()
    if config is None and account and os.path.realpath(account.pw_dir) != os.path.realpath(os.path.expanduser("~")):
        config = own if os.path.isfile(own := os.path.expanduser("~/.ssh/config")) else os.devnull
    argv = ["ssh", "-G", *(["-F", config] if config else [])]
    user, _, host = destination.removeprefix("ssh://").rpartition("@")
    if with_port := re.fullmatch(r"(?:\[(.+)\]|([^:]+))(?::(\d+))?", host):
        host = with_port[1] or with_port[2]
        argv += ["-p", with_port[3]] if with_port[3] else []
    argv += [*(["-l", user] if user else []), "--", host]
    try:
        result = subprocess.run(
            argv, capture_output=True, text=True, errors="replace", stdin=subprocess.DEVNULL, timeout=30
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BedError(
            f"{destination}: `ssh -G` could not read the SSH configuration: {error}. Install OpenSSH's client."
        ) from None
    if result.returncode:
        raise InputError(f"{destination}: the SSH configuration is not valid: {result.stderr.strip()}")
    found: dict[str, list[str]] = {}
    for line in result.stdout.splitlines():
        key, _, value = line.partition(" ")
        found.setdefault(key, []).append(value)
    return found
