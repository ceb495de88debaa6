"""Follows a text's commands in order, and keeps the servers, variables and load that they stand for."""

import json
import re
import shlex
from contextlib import suppress
from dataclasses import dataclass, field

from orchestrator.importers import shell
from orchestrator.importers.arguments import Flags, bench_settings, is_worker, read_serve, split
from orchestrator.importers.docker import Container, read_docker
from orchestrator.importers.draft import Draft, count, is_unresolved, mapping
from orchestrator.importers.redact import remember_secrets
from orchestrator.spec.flags import parse_json

MAX_NESTING = 4
_PROGRAMS = {
    "bench": r"vllm bench serve|benchmark_serving\.py|sglang\.bench_serving",
    "vllm": r"vllm serve|vllm\.entrypoints\.(?:openai\.)?api_server|vllm\.entrypoints\.cli\.main serve|api_server\.py",
    "sglang": r"sglang serve|sglang\.launch_server",
    "docker": r"(?:docker|podman|nerdctl)(?: container)? (?:run|exec)",
    "ray": r"ray start",
    "cluster": r"run_cluster\.sh",
    "curl": r"curl",
    "shell": r"(?:ba|z)?sh -[a-z]*c",
}
_PROGRAM = re.compile("|".join(f"(?P<{kind}>{pattern})(?= |$)" for kind, pattern in _PROGRAMS.items()))
MENTION = re.compile("|".join(_PROGRAMS[kind] for kind in ("bench", "vllm", "sglang", "docker")).replace(" ", " +"))
_KEYWORDS = ("do", "then", "else", "{", "(", "!", "RUN", "CMD")


@dataclass
class ServeCommand:
    engine: str
    positional: list[str]
    flags: Flags
    env: dict[str, str]
    image: str | None = None
    text: str = ""
    in_sentence: bool = False


@dataclass
class Script:
    draft: Draft
    variables: dict[str, str] = field(default_factory=dict)
    exports: dict[str, str] = field(default_factory=dict)
    servers: list[ServeCommand] = field(default_factory=list)
    benches: list[Flags] = field(default_factory=list)
    in_sentence: bool = False
    _image: str | None = None
    _head_env: dict[str, str] = field(default_factory=dict)
    _loose: list[shell.ShellCommand] = field(default_factory=list)
    _loops: list[int | None] = field(default_factory=list)
    _request: dict[str, object] = field(default_factory=dict)
    _uses_ray: bool = False

    def pause(self) -> None:
        """Note that something stands between the last command and the next."""
        self._loose = []

    def follow(self, command: shell.ShellCommand, depth: int = 0) -> None:
        words = command.words[1:] if command.words[0] in _KEYWORDS else command.words
        if words and all(map(shell.ASSIGNMENT.match, words)):
            self._assign(words)
            self._loose.append(shell.ShellCommand(words, command.continued))
            return
        loose, self._loose = self._loose, []
        if not words:
            return
        if words[0] in ("export", "ENV") or words[:2] == ["declare", "-x"]:
            self._assign(words[1:])
            names = (word.partition("=")[0] for word in words[1:])
            self.exports |= {name: self.variables[name] for name in names if name in self.variables}
        elif words[0] in ("local", "readonly", "declare"):
            self._assign(words[1:])
        elif words[0] == "unset":
            for name in words[1:]:
                self.exports.pop(name, None)
                self.variables.pop(name, None)
        elif words[0] in ("for", "while", "until", "seq"):
            self._loops.append(loop_count(shell.expand(re.sub(r"\$\(|`", " ", " ".join(words)), self.variables)))
        elif words[0] == "done":
            self._loops = self._loops[:-1]
        else:
            # Among lines that backslashes join, one without is a slip. Otherwise these are the script's own variables.
            slip = command.mended or any(one.continued for one in loose)
            words = [word for one in loose if slip for word in one.words] + words
            if command.unclosed and MENTION.search(" ".join(words)):
                self.draft.note("GUESS", "serve", "a quote is never closed, and was ended with its line.")
            self.run(words, {}, depth)

    def _assign(self, words: list[str]) -> None:
        for found in filter(None, map(shell.ASSIGNMENT.match, words)):
            self.variables[found[1]] = found[2]
            remember_secrets(self.draft, [(found[1], found[2])])
            if found[1] in self.exports:
                self.exports[found[1]] = found[2]

    def run(self, words: list[str], env: dict[str, str], depth: int = 0) -> None:
        """Find the program behind prefixes and wrappers such as `sudo`, `nohup`, `uv run` and `python -m`."""
        env = dict(env)
        for at, word in enumerate(words if depth <= MAX_NESTING and words[:1] not in (["echo"], ["pkill"]) else ()):
            if assignment := shell.ASSIGNMENT.match(word):
                env[assignment[1]] = assignment[2]
                remember_secrets(self.draft, [(assignment[1], assignment[2])])
            elif " " in word and MENTION.search(word) and words[0] in ("ssh", "tmux", "eval", "su"):
                return self._nested(word, env, depth)
            elif " " not in word and (
                found := _PROGRAM.match(" ".join([word.split("/")[-1], *words[at + 1 : at + 3]]))
            ):
                rest = words[at + found[0].count(" ") + 1 :]
                if found.lastgroup == "curl":
                    rest = words
                return self._program(str(found.lastgroup), found[0], rest, env, depth)
        if words and re.search(r"\b(pip3?|git|apt|apt-get|patch|source|sed|ulimit)\b", " ".join(words[:2])):
            self.draft.note("LEFTOVER", "", f"not run: {shlex.join(words)}")
        return None

    def _program(self, kind: str, name: str, words: list[str], env: dict[str, str], depth: int) -> None:
        if kind == "docker":
            self.container(read_docker(words, name.endswith("exec")), depth + 1)
        elif kind == "shell":
            self._nested("".join(words[:1]), env, depth)
        elif kind == "bench":
            self.benches += [split(words)[1]] if words else []
        elif kind == "cluster":  # vLLM's script: IMAGE ADDRESS --head|--worker CACHE DOCKER_OPTIONS...
            self._uses_ray = True
            if words[2:3] == ["--head"]:
                self.container(read_docker([*words[4:], words[0]], is_exec=False), depth + 1)
        elif kind == "curl":
            self._curl(words)
        elif kind == "ray":
            self._uses_ray = True
            options = dict(split(words)[1])
            self.draft.per_node = self.draft.per_node or count(options.get("--num-gpus"), 128)
            if "--head" in options:
                self._head_env = self.exports | env
            else:
                self.exports |= self._head_env
        elif words and "--help" not in words:
            positional, flags = split(words)
            env = self._head_env | self.exports | env
            text = f"{name} {shlex.join(words)}"
            self.servers.append(ServeCommand(kind, positional, flags, env, self._image, text, self.in_sentence))

    def _nested(self, text: str, env: dict[str, str], depth: int) -> None:
        outer = self.exports, self.variables
        self.exports, self.variables = self.exports | env, self.variables | env
        for command in shell.commands(text, self.variables):
            self.follow(command, depth + 1)
        self.exports, self.variables = outer

    def container(self, container: Container, depth: int = 0) -> None:
        env = {k: self.variables.get(k, f"${k}") if value is None else value for k, value in container.env.items()}
        remember_secrets(self.draft, env.items())
        image, words = container.image or "", container.entrypoint + container.words
        is_engine = bool(re.search("vllm|sglang", image, re.I))
        has_model = any(word.split("=")[0] in ("--model", "--model-path") for word in words)
        if words and not container.entrypoint and not MENTION.search(" ".join(words)):
            first = words[0]
            model_first = "/" in first or is_unresolved(first)
            model_first &= not re.search(r"\.(sh|py)$|bin/", first)
            if first == "serve" or ((is_engine or has_model) and (first.startswith("-") or model_first)):
                words = ["sglang" if "sglang" in image else "vllm", "serve", *words[first == "serve" :]]
        before, previous = len(self.servers), self._image
        self._image = container.image or previous
        self.run(words, env, depth)
        if len(self.servers) == before:
            if not is_engine:
                self._image = previous
                return
            self.exports = env | self.exports  # A container that later commands run in.
        for mount in container.mounts:
            self.draft.note("LEFTOVER", "", f"the mount {mount}: add it under `mounts` if your hosts need it.")
        if container.leftovers:
            self.draft.note("LEFTOVER", "", f"container options: {', '.join(container.leftovers)}")

    def _curl(self, words: list[str]) -> None:
        route = next((found for word in words if (found := re.search(r"/v1/(chat/)?completions", word))), None)
        if not route or "num-prompts" in self._request:
            return
        self._request = {"backend": "openai-chat" if route[1] else "openai"}
        for word in words:
            with suppress(ValueError):
                body = mapping(parse_json("the body", word)) if word.lstrip().startswith("{") else {}
                if tokens := count(body.get("max_tokens") or body.get("max_completion_tokens"), 1 << 20):
                    self._request["random-output-len"] = tokens
                if body:
                    self.draft.note("LEFTOVER", "bench", f"the request: {json.dumps(body, ensure_ascii=False)}")
        if self._loops and self._loops[-1]:
            parallel = re.search(r" -P ?([0-9]+)", " " + " ".join(words))
            self._request |= {"num-prompts": self._loops[-1], "max-concurrency": count(parallel and parallel[1]) or 1}

    def finish(self) -> bool:
        """Put the head's command into the draft. False if there is none."""
        draft = self.draft
        if not self.servers:
            return False
        head = min(self.servers, key=lambda one: (is_worker(one.flags), one.in_sentence and not one.flags))
        draft.engine, draft.env = head.engine, draft.env | head.env
        read_serve(draft, head.positional, head.flags)
        draft.launcher = draft.launcher or ("ray" if self._uses_ray else None)
        if head.image and not draft.image:
            draft.image = {"from": head.image}
        for other in self.servers:
            remember_secrets(draft, other.flags)
            if other.text != head.text and not is_worker(other.flags):
                draft.note("LEFTOVER", "", f"another server: {other.text}")
        for name in sorted(self.exports.keys() - head.env.keys()):
            draft.note("LEFTOVER", "env", f"set after the server's command: {name}={self.exports[name]}")
        for name, value in self.variables.items():
            if name.startswith("VLLM_") and name not in head.env and name not in self.exports:
                draft.note("LEFTOVER", "env", f"never exported: {name}={value}")
        if self.benches:
            first = max(self.benches, key=lambda flags: any("num" in name for name, _ in flags))
            draft.bench = bench_settings(draft, first)
            if len(self.benches) > 1:
                draft.note("LEFTOVER", "bench", f"the text has {len(self.benches)} benches, and this is one.")
        elif self._request:
            draft.bench = dict(self._request)
            draft.note("GUESS", "bench", "random prompts stand in for the text's requests.")
        return True


def loop_count(header: str) -> int | None:
    if found := re.search(r"\bseq(?: -w)?(?: ([0-9]{1,7}))?(?: ([1-9][0-9]{0,6}))?? ([0-9]{1,7})\b(?! [0-9])", header):
        return count(len(range(int(found[1] or 1), int(found[3]) + 1, int(found[2] or 1))), 1_000_000)
    if found := re.search(r"\{([0-9]{1,7})\.\.([0-9]{1,7})\}", header):
        return count(int(found[2]) - int(found[1]) + 1, 1_000_000)
    found = re.fullmatch(r"for \w+ in((?: [0-9]+)+)", header)
    return len(found[1].split()) if found else None
