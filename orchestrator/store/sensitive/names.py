"""Users, their home folders and e-mail addresses, and hosts."""

import re
from collections.abc import Iterable, Iterator

from orchestrator.secrets.text import Span, Text, lowered, occurrences
from orchestrator.store.sensitive.common_names import is_common, is_numbered, is_product

_EVERYWHERE = {"", "root", "git", "localhost", "localhost.localdomain"}
_HOMES = [re.compile(rf"/{top}/(\w(?:[\w.@-]{{0,62}}\w)?)") for top in ("home", "Users")]
_MAIL_DOMAIN = re.compile(r"@((?:[a-z0-9][a-z0-9-]{0,62}\.){1,8}([a-z]{2,24}))(?![\w(])")
_MAILBOX = re.compile(r"[\w.+-]{0,63}\w", re.A)
_NOT_DOMAINS = {"service", "socket", "slice", "png", "jpg", "svg", "py", "so", "json", "yaml", "txt", "log", "weight"}
_DOMAIN = re.compile(
    r"(?:\.[a-z0-9-]{1,63}){0,8}\.(?:com|net|org|edu|gov|io|ai|cloud|internal|local|localdomain|lan|corp|cluster"
    r"|example|test|arpa|de|uk|fr|cn|jp|ch|ca|eu)(?![\w(-])"
)
_IS = r"""(?:\\?["'])?(?:=|: ?)(?:\\?["'])?"""
_BEFORE = {
    "user": re.compile(rf"(?:(?<![a-z])(?:user(?:_?name)?|logname|login|owner){_IS}|--user |~|uid=\d+\()\Z"),
    "host": re.compile(rf"(?:(?<![a-z])(?:host(?:_?name)?|nodename|ssh){_IS}|--host(?:name)? |\bssh |[\w>]@|://)\Z"),
}
_AFTER = {
    "user": re.compile(r"@(?!sha256|[0-9a-f]{7,40}\b|v?\d+\.\d+(?:\.\d+)?(?![.\d])|main\b|latest\b)[\w\[]"),
    "host": re.compile(r":\d+:\d+ \["),
}
_JOINED = re.compile(r"[_-]\w|\.[a-z]")

# A product's name is rarer than a common word, so weaker signs show that it means the user or the host.
_OPENING = r"""[ =:]{1,3}[\\"'`(\[]{0,3}"""
_BEFORE_PRODUCT = {
    "user": re.compile(
        rf"(?:(?<![a-z])(?:users?|username|account|login|owner|sudo -u|su -?|chown|whoami|(?:run|running|logged in) as"
        rf"|(?:run|owned|started|held|used|use|submitted) by|(?:denied|password|publickey) for){_OPENING}|-of-"
        r"|/(?:scratch|users?|u|people|work|data|raid|lustre|gpfs|nfs|mnt|tmp|mail|homes?)\d*/"
        r"|/tmp/\w{1,20}[-_]|torchinductor_|[r-][w-][xst-] +\d+ (?:\w+ +)?)\Z"
    ),
    "host": re.compile(
        rf"(?:(?<![a-z])(?:hosts?|hostname|nodes?|nodelist|machine|server|peer|master|addr|address|ping|linux|resolve"
        rf"|reach|connect(?:ed|ing|ion)? (?:to|from)|(?:running|started|starting|listening|died|killed|exited|logged in"
        rf"|server|ray|worker|process|log|(?:rank|pid|gpu|worker) ?\d+\)?) +on){_OPENING}|nodes/|nodes: ?\{{"
        r"|[a-z]{3} +\d\d? \d\d:\d\d:\d\d )\Z"
    ),
}
_AFTER_PRODUCT = {
    "user": re.compile(r"'s (?:home|account|job|process)"),
    "host": re.compile(r":\d{2,5}(?![\w.])|:[/~]| (?:has died|exited with|was killed|is unreachable)"),
}
_HEADS_A_LINE = {"user": re.compile(r" +\d+ +\d"), "host": re.compile(r":\s|[$#] ")}
_AS_HARDWARE = re.compile(r" (?:gpus?|devices?|arch\w*|cards?|kernels?|class|nodes|sxm\d?|pcie|\d+ ?gb)\b(?!:| \d)")
_AS_A_WORK = re.compile(r" et al\b|\.(?:py|cu|cuh|cpp|so)\b")


class Names:
    """The users, homes and hosts that are known by name."""

    def __init__(self, products: Iterable[str] = ()) -> None:
        """`products` are the names of the run's model, GPUs and packages, whose words count as products too."""
        self._products = {word for name in products for word in (name.lower(), *re.findall(r"[^\W_]+", name.lower()))}
        self._names: dict[str, tuple[str, str, str]] = {}
        """By kind and lower-case name: the kind, the spelling and the key."""
        self._homes: dict[str, str] = {}

    def add_user(self, name: str) -> str | None:
        """Returns the key of the name's spans, or None if the name stays."""
        return self._add("user", name, name.lower())

    def add_host(self, name: str) -> str | None:
        name = name.rstrip(".")
        short = name.partition(".")[0]
        earlier = self._names.get(f"host {short.lower()}")
        key = self._add("host", name, earlier[2] if earlier else name.lower())
        if key:
            self._add("host", short, key)
        return key

    def add_home(self, path: str) -> str | None:
        path = path.rstrip("/")
        if not path.startswith("/") or path in ("/root", "/home", "/tmp"):
            return None
        self._homes[path] = path.rpartition("/")[2].lower()
        return self._homes[path]

    def _add(self, kind: str, name: str, key: str) -> str | None:
        if name.lower() in _EVERYWHERE:
            return None
        return self._names.setdefault(f"{kind} {name.lower()}", (kind, name, key))[2]

    def find(self, text: Text) -> Iterator[Span]:
        yield from self.find_homes(text)
        yield from self._mails(text)
        lower = lowered(text.raw) if self._names and text.view is not text.raw else text.lower
        for kind, name, key in self._names.values():
            product = is_product(name) or name.lower() in self._products
            common = is_common(name)
            exact = common or len(name) <= 3 or is_numbered(name) or not name.isascii()
            for start in occurrences(text.raw, name) if exact else occurrences(lower, name.lower()):
                end = start + len(name)
                if not (text.starts_word(start) and text.ends_word(end)) or text.inside_escape(start):
                    continue
                domain = _DOMAIN.match(text.lower, end) if kind == "host" else None
                end = domain.end() if domain else end
                if product:
                    meant = bool(domain and not _is_vendors(domain[0])) or _is_no_product(text, kind, name, start, end)
                elif common:
                    meant = _is_identity(text, kind, start, end)
                else:
                    meant = not (_AS_A_WORK.match(text.lower, end) or text.before(start, 9) == "packages/")
                if meant:
                    yield Span(start, end, kind, key)

    def find_homes(self, text: Text) -> Iterator[Span]:
        for path, key in self._homes.items():
            for start in occurrences(text.raw, path):
                end = start + len(path)
                whole = text.ends_word(end) and not _JOINED.match(text.lower, end)
                # A home such as `/data` is also the tail of other paths.
                if whole and (path.count("/") > 1 or text.starts_word(start)):
                    yield Span(start, end, "home", key)
        for pattern in _HOMES:
            for found in pattern.finditer(text.view):
                if found[1] not in ("root", "Shared"):
                    yield Span(*found.span(), "home", found[1].lower())

    def _mails(self, text: Text) -> Iterator[Span]:
        for found in _MAIL_DOMAIN.finditer(text.lower):
            box = _MAILBOX.match(text.before(found.start(), 64)[::-1])
            if not box or box[0] == "tig" or found[2] in _NOT_DOMAINS:
                continue
            start = found.start() - len(box[0])
            start += text.inside_escape(start)
            if not (name := text.lower[start : found.start()]):
                continue
            if f"host {found[1].partition('.')[0]}" not in self._names or not _DOMAIN.search(found[1]):
                yield Span(start, found.end(), "email", f"{name}@{found[1]}")
            elif name not in _EVERYWHERE:
                yield Span(start, found.start(), "user", name)


def _is_identity(text: Text, kind: str, start: int, end: int) -> bool:
    if _JOINED.match(text.lower, end) or text.before(start, 1) in ("-", "_", "."):
        return False
    return bool(_AFTER[kind].match(text.lower, end) or _BEFORE[kind].search(text.before(start, 20)))


def _is_vendors(domain: str) -> bool:
    """Return whether the name and this ending make a public site, as in `deepseek.com`."""
    return domain in (".com", ".ai", ".org", ".io", ".net")


def _is_no_product(text: Text, kind: str, name: str, start: int, end: int) -> bool:
    """Return whether a name that is also a product's stands for the user or the host here."""
    if _is_identity(text, kind, start, end):
        return True
    if text.raw[start:end] != name or _JOINED.match(text.lower, end) or _AS_HARDWARE.match(text.lower, end):
        return False
    before = text.before(start, 40)
    if not before.rpartition("\n")[2].strip() and _HEADS_A_LINE[kind].match(text.lower, end):
        return True
    joined = before.endswith(("-", "_", "."))
    return bool(_BEFORE_PRODUCT[kind].search(before) or (not joined and _AFTER_PRODUCT[kind].match(text.lower, end)))
