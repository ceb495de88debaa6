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
    control_path: str | None
    """Where the user's ControlMaster listens, if one is open."""
    arguments: tuple[str, ...]
    """What names this destination to `ssh`."""
    overrides: tuple[str, ...]
    """The options that make `ssh` follow the topology, and do nothing but hold a connection."""


def resolve(destination: str, options: SshOptions) -> Target:
    arguments = _arguments(destination, options)
    found = _ask_openssh(destination, arguments)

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
    listed = (_in_home(path(file)) for file in re.split(r" (?=[/~])", files.strip()))
    known_hosts = tuple(filter(None, [options.known_hosts, *listed]))
    accept_new = options.accept_new_host_keys or one("stricthostkeychecking") in ("accept-new", "false", "no")
    timeout = float(one("connecttimeout") or 0) or 15
    overrides = [
        *([f"IdentityFile={_quote(options.key)}"] if options.key else []),
        f"UserKnownHostsFile={' '.join(map(_quote, known_hosts)) or os.devnull}",
        f"StrictHostKeyChecking={'accept-new' if accept_new else 'yes'}",
        f"ConnectTimeout={timeout:.0f}",
        *("ServerAliveInterval=15", "UpdateHostKeys=no", "ClearAllForwardings=yes", "ControlPersist=no"),
        *(["ForkAfterAuthentication=no"] if "forkafterauthentication" in found else []),  # Since OpenSSH 8.7.
    ]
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
        known_hosts=known_hosts,
        accept_new=accept_new,
        jumps=tuple(filter(None, (one("proxyjump") or "").split(","))),
        proxy_command=proxy and expand(proxy),
        timeout=timeout,
        control_path=one("controlpath"),
        arguments=arguments,
        overrides=tuple(f"-o{option}" for option in overrides),
    )


def _quote(path: str) -> str:
    return '"' + re.sub(r'(["\\])', r"\\\1", path).replace("%", "%%") + '"'


def _account() -> pwd.struct_passwd | None:
    with suppress(KeyError):
        return pwd.getpwuid(os.getuid())
    return None


def _in_home(path: str) -> str:
    """OpenSSH takes `~` from the password file. CI systems set HOME, and expect that to count."""
    account = _account()
    default = f"{account.pw_dir.rstrip('/')}/.ssh/" if account else "~/.ssh/"
    return os.path.expanduser(f"~/.ssh/{path.removeprefix(default)}") if path.startswith(default) else path


def _arguments(destination: str, options: SshOptions) -> tuple[str, ...]:
    for key in ("config", "key"):
        if (file := getattr(options, key)) and not os.path.isfile(file):
            raise InputError(f"ssh.{key}: {file} is not a file. Correct the path in the topology.")
    config, account = options.config, _account()
    if config is None and account and os.path.realpath(account.pw_dir) != os.path.realpath(os.path.expanduser("~")):
        config = own if os.path.isfile(own := os.path.expanduser("~/.ssh/config")) else os.devnull
    argv = ["-F", config] if config else []
    user, _, host = destination.removeprefix("ssh://").rpartition("@")
    if with_port := re.fullmatch(r"(?:\[(.+)\]|([^:]+))(?::(\d+))?", host):
        host = with_port[1] or with_port[2]
        argv += ["-p", with_port[3]] if with_port[3] else []
    return (*argv, *(["-l", user] if user else []), "--", host)


def _ask_openssh(destination: str, arguments: tuple[str, ...]) -> dict[str, list[str]]:
    argv = ["ssh", "-G", *arguments]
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
