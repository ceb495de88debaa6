"""`docker run` and `docker exec`, as an image, variables and the words that run inside."""

import re
from dataclasses import dataclass, field

_SWITCHES = re.compile(
    r"-[ditPq]+|--(rm|detach|interactive|tty|privileged|init|read-only|publish-all|no-healthcheck|oom-kill-disable"
    r"|quiet|replace|sig-proxy|disable-content-trust|use-api-socket)"
)
_ROUTINE = re.compile(r"-[ditp]+|--(rm|detach|interactive|tty|name|publish|gpus|runtime|ipc|net|network|shm-size)")


@dataclass
class Container:
    image: str | None = None
    env: dict[str, str | None] = field(default_factory=dict)
    """None where the value comes from the host."""
    entrypoint: list[str] = field(default_factory=list)
    words: list[str] = field(default_factory=list)
    mounts: list[str] = field(default_factory=list)
    leftovers: list[str] = field(default_factory=list)


def read_docker(words: list[str], is_exec: bool) -> Container:
    """Read a container from the words after `run` or `exec`."""
    container = Container()
    rest = iter(words)
    for word in rest:
        if re.fullmatch(r"\$\{?\w*(ARGS|OPTS|OPTIONS|FLAGS)\w*(\[@\])?\}?|\.\.\.", word):
            container.leftovers.append(word)
            continue
        if not word.startswith("-"):
            container.image, container.words = None if is_exec else word, list(rest)
            break
        if attached := re.fullmatch(r"(-[evp])=?(.+)", word, re.S):
            name, value = attached[1], attached[2]
        else:
            name, equals, value = word.partition("=")
            value = value if equals or _SWITCHES.fullmatch(name) else next(rest, "")
        if name in ("-e", "--env"):
            variable, equals, value = value.partition("=")
            container.env[variable] = value if equals else None
        elif name in ("-v", "--volume", "--mount"):
            container.mounts.append(value)
        elif name == "--entrypoint":
            container.entrypoint = value.split()
        elif not _ROUTINE.fullmatch(name):
            container.leftovers.append(f"{name} {value}".strip())
    return container
