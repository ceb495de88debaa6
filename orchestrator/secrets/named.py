"""Secrets that are told by the name they stand under: assignments, keys, flags, headers and query parameters."""

import re
from collections.abc import Iterator
from functools import lru_cache

from orchestrator.secrets.names import (
    NO_VALUE,
    REFERENCE,
    holds_secret,
    is_secret,
    is_value,
    looks_random,
    may_be_secret,
)
from orchestrator.secrets.text import Span, Text

# Every name of a secret holds one of these. Searched one by one, they are many times faster than their union.
_STEMS = ("token", "secret", "pass", "pw", "key", "credential", "auth", "cookie", "sig", "_pat", "hook")
_ANCHORS = [re.compile(rf"""{stem}[\w-]{{0,40}}+(?=[\\"'=: ,\n])""", re.A) for stem in _STEMS]
_NAME_TAIL = re.compile(r"[\w-]*", re.A)
_QUERY_NAMES = {"key", "sig", "signature", "auth", "pass", "pwd"}

_QUOTE = r"""\\{0,7}["']"""
_ASSIGNS = re.compile(
    rf"(?P<closing>{_QUOTE})?(?:\]?(?:=(?!=)| {{1,40}}=(?![=>]) ?)"
    r"|(?P<colon> {0,40}:(?!:)[ \t]{0,40})(?:(?:!!|&)\w{1,40} (?=\S))?)"
)
_FOLLOWS_FLAG = re.compile(rf"{_QUOTE},\s{{0,80}}(?={_QUOTE})|\n+ {{0,80}}- |[ \t]++(?:\\\n[ \t]*+)?")
_NEXT_KEY = r'", ?"[\w-]+":'
_NEXT_WORD = re.compile(r"""["']? ["']?(\w[\w-]*+)(?![^\s"'])""")
_FOLLOWS_AS_VALUE = re.compile(rf"(?:{_QUOTE})?,?\s{{1,80}}(?:{_QUOTE})?value(?:{_QUOTE})?: ?")
_OPENS = re.compile(rf"(?:SecretStr\(|b)?({_QUOTE})(?![,:\]}}]+(?:[\s\"'\\]|$))")
# Atomic groups, since before Python 3.11.5 a possessive repeat of a group can end in the wrong place.
_BARE = re.compile(r"""(?>(?:[^\s"'`\\,;&\x1b]|\\++(?![\s"'])|[,;&](?![\w.-]{1,80}[=:]))+)""")
_IN_QUERY = re.compile(r"""[^\s"'`\\&#<>]++""")
_REST_OF_LINE = re.compile(r"""(?>(?:[^\s"\\]|\\++(?![\s"])| ++(?![\s#]))+)""")
_NUMBER = re.compile(r"\d++(?![\w.])")
_HEADER = re.compile(r"""(?>(?:[^\s"'\\]|(?<=;) )+)""")
_SCHEME = re.compile(r"(?i)(?:bearer|basic|token|negotiate|apikey) +")
_LIST_GAP = re.compile(r"[\s,]{0,200}")
_BLOCK = re.compile(r"([|>][+-]?)?[ \r]*(?=\n)")
_BLOCK_LINE = re.compile(r"\n+( *+)(- )?([^\r\n]*)\r?")
_CODE = re.compile(r"(?:self|args|os|envs|config|\w+_config)\.|[a-z_.]+[(\[]|(?:hf_|auth_|api_)?(?:token|key)$")


def find_named(text: Text) -> Iterator[Span]:
    """Find the values that stand under a secret's name. Each span's key is that name."""
    done = {True: 0, False: 0}  # How far the values of certain names reach, and those of doubtful ones.
    for end in sorted({found.end() for anchor in _ANCHORS for found in anchor.finditer(text.lower)}):
        if end < done[True]:
            continue
        tail = _NAME_TAIL.match(text.view[max(0, end - 80) : end][::-1])
        name = tail[0][::-1] if tail else ""
        certain = is_secret(name) or _in_query(text, name, end)
        if not certain and (end < done[False] or not may_be_secret(name)):
            continue
        for start, stop in _values(text, name, end):
            if REFERENCE.match(text.view, start):
                continue
            done[certain] = stop
            if (is_value if certain else holds_secret)(name, text.raw[start:stop]):
                yield Span(start, stop, "secret", name)


def _in_query(text: Text, name: str, end: int) -> bool:
    """Return whether this is a URL's parameter that holds a secret."""
    is_parameter = text.view.startswith("=", end) and text.before(end - len(name), 5).endswith(("?", "&", "&amp;"))
    return is_parameter and (name.lower() in _QUERY_NAMES or is_secret(name))


def _values(text: Text, name: str, end: int) -> Iterator[tuple[int, int]]:
    view, before = text.view, text.before(end - len(name), 80)
    if _in_query(text, name, end):
        yield from _matched(_IN_QUERY, view, end + 1, "),.;]}")
    elif before.endswith("${"):
        if view.startswith((":-", ":="), end):
            yield from _value(view, end + 2)
    elif before.endswith("$"):
        return
    elif assigns := _ASSIGNS.match(view, end):
        yield from _assigned(text, name, before, assigns)
    elif name.startswith("--") and (gap := _FOLLOWS_FLAG.match(view, end)):
        yield from _flag_values(view, name, gap.end())
    elif gap := _FOLLOWS_AS_VALUE.match(view, end):
        yield from _value(view, gap.end())


def _flag_values(view: str, name: str, at: int) -> Iterator[tuple[int, int]]:
    for first, last in _value(view, at):
        # Help texts and prose name the flag too: `--api-key API_KEY`, `pass --api-key to ...`.
        word = view[first:last]
        if word in (name[2:].upper().replace("-", "_"), "to", "is", "or", "and", "flag") or word.startswith("--"):
            return
        yield first, last
        # vLLM's flag takes several keys.
        while name == "--api-key" and (more := _NEXT_WORD.match(view, last)) and looks_random(more[1]):
            yield more.span(1)
            last = more.end()


def _assigned(text: Text, name: str, before: str, assigns: re.Match[str]) -> Iterator[tuple[int, int]]:
    view, at = text.view, assigns.end()
    indent = before.rpartition("\n")[2]
    is_key = bool(assigns["colon"]) and not indent.strip(" -")
    if name.lower().endswith(("authorization", "cookie")):
        opens = _OPENS.match(view, at)
        at = opens.end() if opens else at
        scheme = _SCHEME.match(view, at)
        if opens or not assigns["closing"]:
            yield from _matched(_HEADER, view, scheme.end() if scheme else at, ",;)}")
    elif is_key and (block := _BLOCK.match(view, at)):
        yield from _block(view, block.end(), len(indent), scalar=bool(block[1]))
    elif view.startswith(("[", "("), at) and (gap := _LIST_GAP.match(view, at + 1)):
        yield from _items(view, gap.end())
    elif _OPENS.match(view, at):
        yield from _value(view, at)
    elif view.startswith(("{", "&", "*", "#", "!"), at) and assigns["colon"]:
        return
    elif is_key and not assigns["closing"] and assigns["colon"].endswith(" "):
        for first, last in _matched(_REST_OF_LINE, view, at, " "):
            is_prose = NO_VALUE.fullmatch(view[first:last].split(" ", 1)[0].rstrip(","))
            yield (last if is_prose else first), last
    elif assigns["closing"] and assigns["colon"] and before.endswith(('"', "'")):
        if "pass" in name.lower():
            yield from _matched(_NUMBER, view, at, "")
    else:
        # In prose, as in `invalid token: foo`, and in `token:12` or an image's `secret:latest`, the name is no key.
        doubtful = assigns["colon"] and name.lower() in ("token", "credential", "credentials", "secret")
        for first, last in _value(view, at):
            word = view[first:last]
            is_code = name.islower() and not name.startswith("-") and (word == name or _CODE.match(word))
            innocent = is_code or (doubtful and not looks_random(word) and not before.endswith(("{", ", ")))
            yield (last if innocent else first), last


def _value(view: str, at: int) -> Iterator[tuple[int, int]]:
    opens = _OPENS.match(view, at)
    if opens and (quoted := _quoted(opens[1]).match(view, opens.end())):
        yield quoted.span()
    else:
        yield from _matched(_BARE, view, opens.end() if opens else at, ",;.)]}")


@lru_cache
def _quoted(quote: str) -> re.Pattern[str]:
    closing = re.escape(quote)
    # YAML doubles a single quote. A quote left open in a JSON string must not reach into the next string.
    doubled = r"\\?''|" if quote == "'" else ""
    return re.compile(rf"(?>(?:{doubled}(?!{closing}|{_NEXT_KEY})(?:\\.|[^\n\\])){{0,8192}})(?={closing})")


def _matched(pattern: re.Pattern[str], view: str, at: int, trailing: str) -> Iterator[tuple[int, int]]:
    if not REFERENCE.match(view, at) and (found := pattern.match(view, at)):
        yield at, at + len(found[0].rstrip(trailing))


def _items(view: str, at: int) -> Iterator[tuple[int, int]]:
    while not view.startswith(("]", ")", "{"), at) and (item := next(_value(view, at), None)):
        yield item
        opens = _OPENS.match(view, at)
        at = item[1] + (len(opens[1]) if opens else 0)
        gap = _LIST_GAP.match(view, at)
        if not gap or "," not in gap[0]:
            return
        at = gap.end()


def _block(view: str, at: int, indent: int, scalar: bool) -> Iterator[tuple[int, int]]:
    """Yield the lines of a YAML block scalar, or the items of a block list."""
    while (line := _BLOCK_LINE.match(view, at)) and (len(line[1]) > indent if scalar else line[2]):
        if scalar:
            yield from _matched(_REST_OF_LINE, view, line.start(3), " ")
        elif len(line[1]) >= indent and ": " not in line[3]:
            yield from _value(view, line.start(3))
        else:
            return
        at = line.end()
