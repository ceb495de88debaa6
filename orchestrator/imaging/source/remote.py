"""One repository's refs, fetched into the mirror under a prefix of their own."""

import hashlib
import os
import re
from dataclasses import replace
from urllib.parse import unquote

from orchestrator.errors import BedError, InputError, OrchestratorError
from orchestrator.imaging.source.git import GitError
from orchestrator.imaging.source.mirror import Mirror
from orchestrator.secrets import hide_values

_FETCH = ("fetch", "--quiet", "--no-tags", "--no-prune", "--no-recurse-submodules", "--no-write-fetch-head")
_SETTINGS = (
    # A pack arrives whole or not at all, so a commit that is present has its history too.
    ("fetch.unpackLimit", "1"),
    ("fetch.fsckObjects", "false"),
    ("http.lowSpeedLimit", "1"),
    ("http.lowSpeedTime", "120"),
)
_HELPER = '!f() { printf "username=%s\\npassword=%s\\n" "$ORCHESTRATOR_GIT_USER" "$ORCHESTRATOR_GIT_PASSWORD"; }; f'
_REFUSED = re.compile(r"not found|not appear to be a git|Authentication failed|could not read Username|denied|: 40[13]")


class Remote:
    def __init__(self, mirror: Mirror, url: str) -> None:
        self.mirror = mirror
        self.url = url
        """Without credentials."""
        self._git = replace(mirror.git, user_settings=True, settings=_SETTINGS)
        self._secrets: list[str] = []
        if found := re.fullmatch(r"(https?://)(.*)@([^/@]+)(/[^@]*)?", self.url, re.I):
            scheme, login, host, path = found.groups("")
            user, _, password = map(unquote, login.partition(":"))
            self.url, self._secrets = scheme + host + path, [login, password or user]
            # The empty value drops the user's helpers, which would store these credentials.
            helpers = (("credential.helper", ""), (f"credential.{scheme}{host}.helper", _HELPER))
            self._git = replace(self._git, settings=_SETTINGS + helpers).with_env(
                ORCHESTRATOR_GIT_USER=user, ORCHESTRATOR_GIT_PASSWORD=password
            )
        elif re.match(r"\w+://[^/@]*:[^/@]*@", self.url):
            raise InputError("image.repo: only an https URL can hold a password. Remove it, or use https.")
        elif ":" not in self.url or os.path.exists(self.url):
            self.url = os.path.abspath(os.path.expanduser(self.url))
        name = self.url.rstrip("/").removesuffix(".git")
        self.prefix = f"refs/repos/{hashlib.sha256(os.fsencode(name)).hexdigest()[:16]}"

    def commit(self, ref: str) -> str:
        """The commit that a commit id, tag, branch or full ref names, with any `~N` or `^` after it."""
        name = re.split(r"[~^]", ref)[0]
        start = self._settled(name) or self._named(name) or self._by_id(name)
        if commit := start and self.mirror.find(start + ref[len(name) :]):
            return commit
        raise InputError(
            f"{self.url}: no single commit, tag or branch is named {ref}. Check the name, give more of the commit's "
            "id, or set `repo` to the fork that has it."
        )

    def pull_head(self, number: int) -> str:
        if head := self._named(f"refs/pull/{number}/head"):
            return head
        raise InputError(f"{self.url}: there is no pull request {number}. Check the number and `repo`.")

    def default_branch(self) -> str:
        if commit := self._named("HEAD") or self._named("main") or self._named("master"):
            return commit
        raise InputError(f"{self.url}: there is no default branch to compare a pull request with. Use `patches`.")

    def fetch(self, *refs: str, options: tuple[str, ...] = (), tags: bool = True) -> None:
        """With the tags, from which the build takes its version."""
        specs = [f"+{ref}:{self._local(ref)}" for ref in dict.fromkeys([*refs, *(["refs/tags/*"] if tags else [])])]
        with self.mirror.locked():
            # Pruning first clears a deleted branch whose name is now a folder of branches, and withdrawn tags.
            prune = ("--prune",) if any("*" in spec for spec in specs) else ()
            self._git.run(*_FETCH, *prune, *options, "--", self.url, *specs, timeout=3600)

    def _local(self, ref: str) -> str:
        return f"{self.prefix}/{ref.removeprefix('refs/')}"

    def _settled(self, name: str) -> str | None:
        """A commit id or a release's tag that is here already. Neither moves."""
        if re.fullmatch(r"[0-9a-fA-F]{7,40}", name):
            # Another repository may have brought the commit, without this one's tags.
            fetched = self.mirror.git.text("for-each-ref", "--count=1", self.prefix)
            return self.mirror.find(name) if fetched else None
        if re.fullmatch(r"v?\d+\.\d+\.\d+\S*", tag := name.removeprefix("refs/tags/")):
            return self.mirror.find(self._local(f"tags/{tag}"))
        return None

    def _named(self, name: str) -> str | None:
        whole = name == "HEAD" or name.startswith("refs/")
        candidates = [name] if whole else [f"refs/tags/{name}", f"refs/heads/{name}", f"refs/{name}"]
        try:
            listed = self._list(*candidates)
            ref = next((ref for ref in candidates if ref in listed), None)
            if ref is None:
                return None
            if self.mirror.find(self._local(ref), "object") != listed[ref]:
                self.mirror.say(f"Fetching {name} from {self.url}")
                self.fetch(*([] if ref.startswith("refs/tags/") else [ref]))
            return self.mirror.find(self._local(ref))
        except GitError as error:
            ids = [name] if re.fullmatch(r"[0-9a-fA-F]{4,40}", name) else []
            for known in [*map(self._local, candidates), *ids]:
                if commit := self.mirror.find(known):
                    self.mirror.say(f"{self.url} cannot be reached, so {name} is {commit[:9]}, as last fetched")
                    return commit
            raise self._unreachable(name, error) from None

    def _by_id(self, name: str) -> str | None:
        """A server sends a commit only for its full id, so a short one is looked for in ever more refs."""
        if not re.fullmatch(r"[0-9a-f]{4,40}", name := name.lower()):
            return None
        self.mirror.say(f"Fetching {name} from {self.url}")
        for first in ["HEAD", name] if len(name) == 40 else ["HEAD"]:
            try:
                self.fetch(first)
            except GitError:
                continue  # A repository may have no default branch, and a server may refuse ids.
            if commit := self.mirror.find(name):
                return commit
        try:
            self.fetch("refs/heads/*")
            if not self.mirror.find(name):
                self.fetch(*(ref for ref, head in self._list("refs/pull/*/head").items() if head.startswith(name)))
        except GitError as error:
            raise self._unreachable(name, error) from None
        return self.mirror.find(name)

    def _list(self, *patterns: str) -> dict[str, str]:
        lines = os.fsdecode(self._git.run("ls-remote", "--", self.url, *patterns, timeout=60)).splitlines()
        return {ref: commit for commit, ref in (line.split("\t") for line in lines)}

    def _unreachable(self, name: str, error: GitError) -> OrchestratorError:
        fact = f"{self.url}: {name} cannot be fetched: {hide_values(error.reason, self._secrets)}."
        if _REFUSED.search(error.reason):
            return InputError(f"{fact} Check `repo`, and that `git ls-remote` can read it without a prompt.")
        return BedError(f"{fact} Check the network, or name a local checkout in `source`.")
