"""Which names are those of secrets, and which values under them are real."""

import re
from functools import lru_cache


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_PLAIN = re.compile(r"\w*(?:password|passwd)|passphrase|secret|credentials?|(?:auth|api|access)(?:token|keys?)")
_AT_THE_END = _words("authorization cookie")
_SWITCHES = _words("enable disable use no skip require allow has is")
_ABOUT_A_SECRET = _words(
    """arn cache cmd command count dir directory enabled endpoint env expires expiration expiry field file filename
    format header helper id ids len length lifetime limit location max method min mode name param path policy prefix
    provider ref required scope scopes size source stdin store timeout ttl type uri url usage var variable version"""
)
"""A name that ends in one of these says something about a secret, such as where it is."""
_WHICH_ONE = _words(
    """a admin alt b backup base ci dev live new old only primary prod production read readonly ro rw secondary stage
    staging test value write"""
)
_SERVICES = _words(
    """access account admin anthropic api app auth aws azure bearer bot ci client cohere datadog deploy docker gcp
    gemini gh github gitlab google groq hf hub huggingface jwt license modelscope ngc npm oauth openai openrouter
    private pypi refresh registry secret service session slack stripe subscription together vault wandb webhook"""
)
_KEYS = _SERVICES | _words("encryption master shared signing")
_LOGINS = _SERVICES | _words("database db ftp ldap login mail mongo mysql pg postgres proxy redis root smtp ssh user")
_VOCABULARY = _words(
    """audio bad begin boi bonus bos cls current decoded draft end eoi eos eot fim first generated image img inter
    input last mask max min new next num one output pad padding per placeholder prev prompt sampled sep single special
    start stop think unk unknown video vision"""
)
"""Before `token`, these name a token of a model."""
_LOOKUPS = _words(
    """answer cache cluster column config content data dict foreign group hash idempotency index input label layer
    lookup map metric model object order output partition primary prompt pub public query routing settings shard
    software sort sorting target text unique weight"""
)
"""Before `key`, these name something that is looked up."""
_STAGES = _words("backward compile custom first forward fusion fx grad graph last multi one second single two")
"""Before `pass`, these name a stage of a computation."""

REFERENCE = re.compile(r"""\$[{(]|\{\{|\$(?:[A-Z_][A-Z0-9_]*|[a-z_]+|\d)(?![^\s"'\\,;@)}])|<[\w -]{1,60}>""")
NO_VALUE = re.compile(
    r"(?i)none|null|nil|true|false|yes|no|not|on|off|unset|empty|str|string|bool|optional|required|missing|invalid"
    r"|expired|enabled|disabled|[01]|\W*|\[?redacted\]?|\{\w+\}?|%s"
)
_NUMBER = re.compile(r"-?\d{1,6}|-?\d{1,4}(?:\.\d{1,6}){1,3}")
_PLACEHOLDER = re.compile(r"\b(?:(?:user|host|email)\d\d?|192\.0\.2\.\d+|2001:db8::\w+)\b")
_GENERATED = re.compile(r"(?=.*\d)(?:(?=.*[a-z])(?=.*[A-Z])[\w+=-]{8,}|(?=.*[A-Za-z])[A-Za-z0-9+=]{16,})", re.A)


@lru_cache(maxsize=4096)
def is_secret(name: str) -> bool:
    """Return whether a variable, flag, header or key of this name holds a secret, whatever its value looks like."""
    name = name.rpartition(".")[2]
    words = [word.lower() for word in _WORD.findall(name)]
    if name.lower() in ("x-amz-signature", "x-goog-signature") or words[-3:] == ["access", "key", "id"]:
        return True
    if not words or (words[0] in _SWITCHES and len(words) > 1):
        return False
    if words[-2:] in (["webhook", "url"], ["hook", "url"]) or words[-1] == "webhook":
        return True
    if words[-1] in _ABOUT_A_SECRET:
        return False
    return any(_names_one(words[:at], word, words[at + 1 :], name.isupper()) for at, word in enumerate(words))


def _names_one(before: list[str], word: str, after: list[str], variable: bool) -> bool:
    """Judge one word of a name. In capitals the name is a variable's, where `KEY` and `PASS` seldom mean much else."""
    last = before[-1] if before else ""
    ends = all(one.isdigit() or one in _WHICH_ONE for one in after)
    if _PLAIN.fullmatch(word):
        return True
    if word == "token":
        return last in _SERVICES or (ends and last not in _VOCABULARY and not _SWITCHES.intersection(before[-2:]))
    if word in ("key", "keys"):
        if word == "keys":
            return last == "api"
        return (last in _KEYS and (ends or last in ("api", "access"))) or (
            ends and variable and bool(last) and last not in _LOOKUPS
        )
    if not ends:
        return False
    if word in ("pass", "pw", "auth"):
        ours = before[:1] == ["vllm"] or last in _STAGES or _SWITCHES.intersection(before)
        return (last in _LOGINS and word != "auth") or (variable and bool(last) and not ours)
    if word in ("pat", "pwd"):
        return bool(last)
    return word in _AT_THE_END or (variable and word.endswith(("token", "secret")))


@lru_cache(maxsize=4096)
def may_be_secret(name: str) -> bool:
    """Return whether the name leaves it to the value, as `tenant_key` and `auth` do."""
    words = [word.lower() for word in _WORD.findall(name.rpartition(".")[2]) if not word.isdigit()]
    if words[-1:] == ["key"]:
        return len(words) > 1 and words[-2] not in _LOOKUPS
    return words[-1:] in (["auth"], ["pass"], ["pwd"], ["pw"]) and not _STAGES.intersection(words[-2:])


def holds_secret(name: str, value: str) -> bool:
    """Return whether this value under this name is a secret."""
    if is_secret(name):
        return is_value(name, value)
    return may_be_secret(name) and bool(_GENERATED.fullmatch(value.rpartition(":")[2]))


def is_value(name: str, value: str) -> bool:
    """Return False for what only stands in for a value, says that there is none, or counts something."""
    if REFERENCE.match(value) or NO_VALUE.fullmatch(value):
        return False
    return not _NUMBER.fullmatch(value) or (value.isdigit() and bool(re.search(r"(?i)pass|api.?key", name)))


def looks_random(value: str) -> bool:
    value = _PLACEHOLDER.sub("", value)
    return len(value) >= 20 or (len(value) >= 6 and any(map(str.isdigit, value)) and any(map(str.isalpha, value)))
