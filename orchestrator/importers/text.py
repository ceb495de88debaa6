"""A bug report or a shell script: which of its lines are commands."""

import re

from orchestrator.importers import shell
from orchestrator.importers.arguments import words_of
from orchestrator.importers.compose import read_containers
from orchestrator.importers.data import parse_all
from orchestrator.importers.draft import Draft, count
from orchestrator.importers.markdown import Block, blocks
from orchestrator.importers.prose import read_prose
from orchestrator.importers.script import MENTION, Script
from orchestrator.spec.scalars import listed

_PROMPT = re.compile(
    r"[ \t]*(?:(?:\([\w .-]{1,60}\) ?)?(?:\[?[\w.-]{1,60}@[\w.-]{1,60}[^\n$#%]{0,200}[$#%] ?|[$%+!\u276f\u279c] +))?"
)
_COMMAND = re.compile(
    r"[A-Za-z_]\w*=|(?:\S{0,200}/)?(?:export|unset|local|readonly|declare|env|sudo|nohup|exec|time|timeout|setsid|uvx?"
    r"|python[0-9.]*|(?:ba|z)?sh|docker|podman|nerdctl|curl|pip3?|git|source|cd|srun|numactl|taskset|nsys|ssh|tmux|eval"
    r"|conda run|poetry run|seq|ulimit|do|ENV|RUN|CMD|run_cluster\.sh"
    r"|ray +start|(?:vllm|sglang) +(?:bench|serve|\\))\s|done\b"
    r"|for +\w+ +in |while (?:true|:|\[)"
)
_WRAPPED = re.compile(rf"(?:{MENTION.pattern}) +(?:\S+ +)?[-\\]")
_LOG_LINE = re.compile(r'\b(INFO|WARNING|ERROR|echo|usage)\b|File "')
_SPAN = re.compile(r"(`+)([^`]{1,20000})\1")
_C_LOOP = re.compile(r"for *\(\( *\w+ *= *([0-9]{1,7}) *; *\w+ *<(=?) *([^\s;]{1,40}) *;[^)\n]{0,40}\)\)")
_LIST_ITEM = re.compile(r"""(?m)^[ \t]*- +(["']?)(.+?)\1,?[ \t]*$""")


def read_text(text: str, config: Draft | None = None) -> Draft | None:
    """Read a report or a script. `config` is a file that was pasted too, which the command may name with --config."""
    script = Script(Draft())
    parts = list(blocks(_C_LOOP.sub(lambda c: f"for i in $(seq {int(c[1]) + (not c[2])} {c[3]})", text)))
    prose = []
    for block in parts:
        is_yaml = re.search(r"(?m)^[ \t-]*(command|args|entrypoint):", block.text)
        if not (is_yaml and read_containers(script, parse_all(block.text))):
            prose += _follow(script, block)
    sentences = "\n".join(prose)
    if not script.servers:
        _bare_flags(script, parts, sentences)
    if config and any("--config" in dict(server.flags) for server in script.servers):
        into = script.draft
        into.model, into.sizes, into.serve, into.launcher = config.model, config.sizes, config.serve, config.launcher
        into.secrets, into.secret_values = config.secrets, into.secret_values | config.secret_values
        into.note("GUESS", "serve", "the pasted YAML was taken for the file that --config names.")
        for server in script.servers:
            server.flags = [flag for flag in server.flags if flag[0] != "--config"]
    if not script.finish():
        return None
    read_prose(script.draft, sentences, text)
    _python_loop(script.draft, parts)
    return script.draft


def _follow(script: Script, block: Block) -> list[str]:
    """Follow the block's commands, and return its sentences."""
    prose, text = [], block.text
    scanner = shell.ShellScanner(text, script.variables)
    while (start := scanner.position) < len(text):
        end = text.index("\n", start) + 1
        prompt = _PROMPT.match(text, start)
        scanner.position = prompt.end() if prompt else start
        line = text[scanner.position : end]
        if (
            block.fenced
            and line.startswith("# ")
            and not script.servers
            and re.match(r"# (vllm serve|docker run)", line)
        ):
            line, scanner.position = line[2:], scanner.position + 2  # Root's prompt.
        if line.startswith(("CMD [", "ENTRYPOINT [")):
            script.run([str(word) for data in parse_all(line[line.index("[") :]) for word in listed(data)], {})
        elif _COMMAND.match(line):
            begun = scanner.position
            for command in scanner.line():
                script.follow(command)
            source = text[begun : scanner.position]
            if not block.fenced and not re.search(r" -|=", source):
                prose.append(source)
            else:
                prose += re.findall(r"\s#( .*)", source)
            continue
        script.pause()
        if line.startswith("#") or not block.fenced:
            end = _sentence(script, text, start, end, line.startswith("#"))
            prose.append(text[start:end])
        elif re.match(r"(?i)[ -]*(hardware|gpus?|nodes|set-?up|cluster) ?:", line):
            prose.append(line)
        elif _WRAPPED.search(line) and not _LOG_LINE.search(line):
            for command in scanner.line():
                script.follow(command)
            continue
        scanner.position = end
    script.pause()
    return prose


def _sentence(script: Script, text: str, start: int, end: int, is_heading: bool) -> int:
    """Follow the commands inside a line of prose. Returns where it ends, which is later if its code spans lines."""
    close = text.find("`", end, end + 20000) if text.count("`", start, end) % 2 else -1
    if close > 0 and "\n\n" not in text[start:close]:
        end = text.index("\n", close) + 1
    line = text[start:end]
    if is_heading:
        return end
    codes = [found[2].strip() for found in _SPAN.finditer(line)]
    if not re.fullmatch(r"[\s*0-9.-]*", _SPAN.sub("", line)):  # A variable in a sentence is advice, not the set-up.
        codes = [code for code in codes if MENTION.search(code) or re.search(r"ray start|curl ", code)]
    bare = re.search(rf"(?:\b\w+=\S+ +){{0,30}}(?:{MENTION.pattern}) +(?:\S*/\S+|(?:\S+ +)?-)", line[:5000])
    if bare and "`" not in line[: bare.start()]:
        while line.rstrip().endswith("\\") and end < len(text):
            end = text.index("\n", end) + 1
            line = text[start:end]
        codes.insert(0, re.split(r"[.,](?:\s|$)| (?:and|but|then|on|with|which|it) ", line[bare.start() :])[0])
    script.in_sentence = True
    for code in codes:
        for command in shell.commands(code.removeprefix("$ "), script.variables):
            script.follow(command)
    script.in_sentence = False
    return end


def _bare_flags(script: Script, parts: list[Block], prose: str) -> None:
    """Take a block of arguments without a program, as a YAML list or as lines, for a server's."""
    for block in parts:
        items = [found[2] for found in _LIST_ITEM.finditer(block.text)]
        if sum(item.startswith("--") for item in items) >= 2:
            words = words_of(items)
        elif block.text.lstrip().startswith("--"):
            words = next(shell.commands(block.text.lstrip(), script.variables)).words
        else:
            continue
        if not re.search(r"--(model|\w+-parallel|max-model|max-num|gpu-memory|served-model)", " ".join(words)):
            continue
        script.run(["vllm", "serve", *words], {})
        script.draft.note("GUESS", "serve", "the text has only arguments, which were taken for `vllm serve`'s.")
        named = re.search(r"`(/?[\w.-]+(?:/[\w.-]+)+)`", prose) or re.search(
            r"(?<!\S)([\w-]+/[\w.-]*[0-9][\w-]*)", prose
        )
        given = [dict(flags).get(name) for name in ("--tokenizer", "--model") for flags in script.benches]
        model = named[1] if named else next((one for one in given if isinstance(one, str) and "/" in one), None)
        if model and words[0].startswith("-") and not any(word.split("=")[0] == "--model" for word in words):
            script.draft.model = model
            script.draft.note("GUESS", "model", "the text mentions it, but not among the server's arguments.")
        return


def _python_loop(draft: Draft, parts: list[Block]) -> None:
    for block in parts if "num-prompts" not in draft.bench else ():
        loop = re.search(r"\bfor \w+ in range\(([0-9]{1,7})\)", block.text)
        if loop and "completions" in block.text and (total := count(loop[1], 1_000_000)):
            chat = re.search(r"chat[./]completions", block.text)
            draft.bench |= {"backend": "openai-chat" if chat else "openai", "num-prompts": total}
            draft.note("GUESS", "bench", "random prompts stand in for the text's Python loop.")
            return
