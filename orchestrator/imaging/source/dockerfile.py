"""What a Dockerfile declares."""

import re
import shlex
from dataclasses import dataclass


@dataclass(frozen=True)
class Declarations:
    args: dict[str, str]
    """Each ARG with its first default, unexpanded."""
    stages: tuple[str, ...]


def read_declarations(dockerfile: str) -> Declarations:
    text = re.sub(r"(?m)^[ \t]*#.*\n", "", dockerfile.replace("\r\n", "\n"))
    text = re.sub(r"\\[ \t]*\n", "", text)
    text = re.sub(r"""(?ms)<<-?(["']?)(\w+)\1.*?^\t*\2$""", "", text)
    args: dict[str, str] = {}
    for line in re.findall(r"(?im)^[ \t]*ARG[ \t]+(.*)", text):
        try:
            words = shlex.split(line, comments=True)
        except ValueError:
            words = line.split()[:1]
        for word in words:
            name, _, default = word.partition("=")
            args[name] = args.get(name) or default
    stages = re.findall(r"(?im)^[ \t]*FROM[ \t].*[ \t]AS[ \t]+(\S+)", text)
    return Declarations(args, tuple(stage.lower() for stage in stages))
