"""Running git so that it never prompts and its results do not depend on the user's settings."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from orchestrator.errors import BedError

_ALWAYS = {
    "core.hooksPath": os.devnull,
    "core.fsmonitor": "false",
    "core.splitIndex": "false",
    "core.safecrlf": "false",
    "gc.auto": "0",
    "maintenance.auto": "false",
}
_FIXED = {
    "LC_ALL": "C",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",
    # With a fixed author and time, a commit's id depends only on its tree and parent.
    **{
        f"GIT_{role}_{key}": value
        for role in ("AUTHOR", "COMMITTER")
        for key, value in {"NAME": "orchestrator", "EMAIL": "orchestrator@localhost", "DATE": "946684800 +0000"}.items()
    },
}
_ISOLATED = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1"}
# Of the user's GIT_* variables, only those that say how to reach a server.
_INHERITED = ("GIT_SSH", "GIT_SSL_", "GIT_PROXY_", "GIT_HTTP_", "GIT_CONFIG_", "GIT_EXEC_PATH", "GIT_ALLOW_PROTOCOL")


class GitError(BedError):
    """git failed. `reason` is its own account, on one line."""

    def __init__(self, command: str, folder: Path, reason: str) -> None:
        super().__init__(f"{folder}: git {command} failed: {reason}. Check that folder and the space on its disk.")
        self.reason = reason


@dataclass(frozen=True)
class Git:
    folder: Path
    user_settings: bool = False
    """Needed to reach a server (proxies, credentials) and to read a checkout (ignore rules, line endings)."""
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    settings: tuple[tuple[str, str], ...] = ()

    def with_env(self, **env: str) -> "Git":
        return replace(self, env={**self.env, **env})

    def run(self, *args: str, stdin: bytes = b"", timeout: float = 600) -> bytes:
        done = self.attempt(*args, stdin=stdin, timeout=timeout)
        if done.returncode:
            lines = done.stderr.decode(errors="replace").strip().splitlines() or [f"exit status {done.returncode}"]
            raise GitError(args[0], self.folder, " ".join(filter(None, lines[:3])).removeprefix("fatal: ").rstrip("."))
        return done.stdout

    def text(self, *args: str, stdin: bytes = b"") -> str:
        return os.fsdecode(self.run(*args, stdin=stdin)).strip()

    def ask(self, *args: str) -> str | None:
        """The output, or None where git answers no by failing."""
        done = self.attempt(*args)
        return None if done.returncode else os.fsdecode(done.stdout).strip()

    def attempt(self, *args: str, stdin: bytes = b"", timeout: float = 600) -> subprocess.CompletedProcess[bytes]:
        pipe = subprocess.PIPE
        try:
            # In a session of its own, ssh has no terminal to prompt on.
            process = subprocess.Popen(
                ["git", "-C", str(self.folder), *args],
                env=self._environment(),
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                start_new_session=True,
            )
        except FileNotFoundError:
            raise BedError("this machine: git is not on PATH, and source code needs it. Install git.") from None
        with process:
            try:
                stdout, stderr = process.communicate(stdin, timeout)
            except BaseException as error:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGTERM)
                if isinstance(error, subprocess.TimeoutExpired):
                    raise GitError(args[0], self.folder, f"no answer in {timeout:.0f} s") from None
                raise
        return subprocess.CompletedProcess(args, process.returncode, stdout, stderr)

    def _environment(self) -> dict[str, str]:
        env = {key: value for key, value in os.environ.items() if key[:4] != "GIT_" or key.startswith(_INHERITED)}
        settings = [*_ALWAYS.items(), *self.settings]
        if not self.user_settings:
            env = {key: value for key, value in env.items() if not key.startswith("GIT_CONFIG_")} | _ISOLATED
            settings.append(("core.attributesFile", os.devnull))
        first = int(env.get("GIT_CONFIG_COUNT") or 0)
        for index, (key, value) in enumerate(settings, first):
            env |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
        return {**env, "GIT_CONFIG_COUNT": str(first + len(settings)), **_FIXED, **self.env}
