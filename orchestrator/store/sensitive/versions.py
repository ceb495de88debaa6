"""Whether four numbers with dots are a version or a shape, and so no address."""

import re
from functools import lru_cache

from orchestrator.secrets.text import Text

_BEFORE_VERSION = re.compile(r"(?:[=~<>!]=|\.so\.|(?<![a-z])v)\Z")
_AFTER_VERSION = re.compile(r"\+[a-z]|\.?(?:post|dev|rc)\d|[ab]\d|\.(?:dist-info|tar|whl)|-(?:py\d|cp\d|\d\+|\dubuntu)")
_AFTER_ADDRESS = re.compile(r":\d{2,5}(?![\d.]\d)|/\d\d?(?![\w.])|<\d+>|['\"], ?\d{2,5}\)|,? port\b")
_LABEL = re.compile(r"""[\s"'\\:=|(\[/,-]*+([\w.+-]*)""")
_SAYS_SO = re.compile(r"version|release|^(?:ver|fw|rev|build)$|_ver$|firmware|vbios|shape|stride|^(?:dims?|grid|mesh)$")
_PACKAGE = re.compile(
    r"^(?:nvidia|types)[-_]|^lib[a-z]|cuda|cudnn|cublas|cufft|curand|cusolver|cusparse|cufile|tensorrt|opencv|driver$"
    r"|ofed|^nccl$|rocm|torch$|^vllm$|^flash|triton|^wsl|^kernel$|^chrome$"
)
# Far more private addresses than versions start with 10.
_AT_TEN = re.compile(r"cu(?:rand|fft|solver|sparse|dnn|blas)|tensorrt|nvinfer")
_NOT_PACKAGE = re.compile(r"host|addr|node|server|(?<![a-z])ip")
_OF_A_NETWORK = re.compile(
    r"(?<![a-z])(?:ips?|ipv4|inet|addr(?:ess(?:es)?)?|host(?:s|name)?|peers?|dns|nameserver|resolver|gateway|gw|route"
    r"|via|ssh|ping|connect\w*|connection|listen\w*|bind\w*|bound|reach\w*|unreachable|client|server|master|head|nodes?"
    r"|worker|remote|endpoint|proxy|src|dst|tcp|udp|socket|request|(?:eth|ib|bond|en[a-z])\d\w*)(?![a-z])"
    r"(?:\W+(?:to|from|at|on|is|by|of|for|with|and|failed|refused|[\d.]+))*\W*\Z"
)


def is_version(text: Text, start: int, end: int) -> bool:
    """The words around the numbers decide. Where they say nothing, only small numbers make a version."""
    before = text.before(start, 64).rpartition("\n")[2]
    parts = [int(part) for part in text.lower[start:end].split(".")]
    found = _LABEL.match(before[::-1])
    label = found[1][::-1] if found else ""
    if parts[0] >= 100:
        return label.endswith("version") and parts[0] not in (100, 169, 172, 192)
    if _AFTER_VERSION.match(text.lower, end) or _BEFORE_VERSION.search(before[-5:]):
        return True
    if before.endswith("//") or _AFTER_ADDRESS.match(text.lower, end):
        return False
    if _SAYS_SO.search(label):
        return True
    if _is_package(label):
        return parts[0] != 10 or bool(_AT_TEN.search(label))
    if parts[0] == 10 or _OF_A_NETWORK.search(before):
        return False
    if "version" in before and max(parts) < 100:
        return True
    return parts[0] < 30 and parts[1] < 60 and (max(parts[2:]) < 10 or (0 in parts and max(parts) < 100))


@lru_cache(maxsize=4096)
def _is_package(label: str) -> bool:
    return bool(_PACKAGE.search(label)) and not _NOT_PACKAGE.search(label)
