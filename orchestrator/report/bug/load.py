"""The commands that a reader pastes to send the run's requests."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from orchestrator.engines.launch import flag_argv
from orchestrator.node.bench.garbage import PLAIN_TOKENS
from orchestrator.plan import tools
from orchestrator.plan.cells import Cell
from orchestrator.report.bug.case import Case
from orchestrator.report.bug.steps import pasteable
from orchestrator.store.files import read_json
from orchestrator.store.records import Bench, Evidence, Load
from orchestrator.store.sent import read_requests

_DEFAULT_PORT = 8000
_CURL_CHARACTERS = 3000
_SHAPE = {
    *("backend", "endpoint", "request_rate", "burstiness", "max_concurrency", "num_warmups", "extra_body"),
    *("random_range_ratio", "random_prefix_len", "temperature", "top_p", "top_k"),
}
_CHAT = "/v1/chat/completions"


@dataclass(frozen=True)
class LoadLines:
    commands: list[str]
    earlier: int = 0
    """How many of them the server had passed before."""
    other_prompts: bool = False
    """Whether random or common words stand in for the reporter's prompts."""


def load_lines(case: Case) -> LoadLines:
    """Return no command if the server did not start, or if a program that we did not see sent the requests."""
    evidence = Evidence.read_if_whole(case.evidence)
    if not evidence or "bench" not in evidence.seconds:
        return LoadLines([])
    return _Writer(case).lines()


class _Writer:
    def __init__(self, case: Case) -> None:
        self.case, self.settings = case, case.cell.settings
        load = Load.read_if_whole(case.evidence) or Load()
        self.load, self.had_data_set = load.to_json(), load.settings.get("dataset_name", "random") != "random"
        recorded = self.settings.serve.get("port") if self.settings.engine == "vllm" else self.load.get("port")
        self.port = int(recorded or _DEFAULT_PORT)
        self.first = next(read_requests(case.folder / "requests.jsonl"), None)
        self.model = self.load.get("model") or (read_json(case.evidence / Bench.FILE) or {}).get("model_id")

    def lines(self) -> LoadLines:
        case, onset = self.case, self.case.onset
        questions = list(self._questions())
        if case.failure.outcome == "wrong_output":
            return LoadLines(questions)
        earlier = [cell for cell in case.cells[:-1] if cell.server_key == case.cell.server_key]
        if self.first and not earlier and (onset.request, onset.open) == (1, 1):
            curl = self._curl(self.first["path"], self.first["body"])
            if len(curl) < _CURL_CHARACTERS or not self.settings.model:
                return LoadLines([curl], other_prompts=case.stand_ins)
        before = [line for seed, cell in enumerate(earlier, 1) if (line := self._bench(cell, seed))]
        commands = filter(None, [*before, self._bench(case.cell, 0), *questions * onset.in_check])
        return LoadLines(list(commands), len(before), self.had_data_set)

    def _bench(self, cell: Cell, seed: int) -> str | None:
        """Each bench gets a seed of its own, since the run's benches shared no prompt."""
        bench, onset, failed = cell.settings.bench, self.case.onset, cell is self.case.cell
        salt = str(self.load.get("salt") or "-") if failed else str(seed)
        tool = tools.tool_argv(cell, salt) or []
        if bench.command:
            return pasteable([word.replace(tools.PORT, str(self.port)).replace(tools.OUT, ".") for word in tool])
        count = max(bench.num_prompts, onset.answered + onset.open) if bench.duration and failed else bench.num_prompts
        width = bench.max_concurrency or bench.num_prompts
        if not self.settings.model:  # `vllm bench serve` needs the model's tokenizer.
            curl = self._curl(self.first["path"], self.first["body"]) if self.first else None
            return curl and f"seq {count} | xargs -P {width} -I @N@ {curl}"
        lengths = bench.random_input_len, bench.random_output_len
        if failed and self.had_data_set:
            asked = self.first["body"].get("max_tokens") if self.first else onset.output_tokens
            lengths = onset.prompt_tokens or lengths[0], asked or lengths[1]
        flags: dict[str, object] = {
            "model": self.settings.model,
            "served-model-name": self.model if self.model != self.settings.model else None,
            **{name: self.settings.serve.get(name) for name in ("tokenizer", "trust-remote-code")},
            "port": self.port if self.port != _DEFAULT_PORT else None,
            "dataset-name": "random",
            "random-input-len": lengths[0],
            "random-output-len": lengths[1],
            "num-prompts": count,
            "max-concurrency": width if bench.duration else None,
            "ignore-eos": bench.ignore_eos,
        }
        shape = bench.model_dump(mode="json", include=_SHAPE, exclude_defaults=True)
        flags |= {name.replace("_", "-"): value for name, value in shape.items()}
        if bench.backend == "openai-chat":
            flags.setdefault("endpoint", _CHAT)
        flags["seed"] = tool[tool.index("--seed") + 1] if tool else seed or None
        own = {name: True if value is None else value for name, value in bench.flags.items()}
        flags = {name: value for name, value in (flags | own).items() if value is not None and value is not False}
        return pasteable(["vllm", "bench", "serve", *flag_argv(flags)])

    def _questions(self) -> Iterator[str]:
        """The greedy requests whose answers were judged."""
        bench, garbage = self.settings.bench, (Bench.read_if_whole(self.case.evidence) or Bench()).garbage
        asked = [(check.prompt, check.max_tokens) for check in self.settings.checks]
        chat = bench.backend == "openai-chat"
        for prompt, tokens in [(garbage.prompt, PLAIN_TOKENS)] if garbage else asked:
            text = {"messages": [{"role": "user", "content": prompt}]} if chat else {"prompt": prompt}
            body = {"model": self.model, **text, "max_tokens": tokens, **({} if garbage else bench.extra_body)}
            yield self._curl(bench.endpoint or (_CHAT if chat else "/v1/completions"), body | {"temperature": 0})

    def _curl(self, path: str, body: Mapping[str, object]) -> str:
        data = json.dumps(body, ensure_ascii=False)
        return pasteable(
            ["curl", f"http://127.0.0.1:{self.port}{path}", "-H", "Content-Type: application/json", "-d", data]
        )
