"""The `bench` section: the load that a cell sends."""

import math
import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PlainSerializer,
    PositiveInt,
    PrivateAttr,
    ValidationInfo,
    computed_field,
    model_validator,
)

from orchestrator.spec.dataset import Dataset, read_dataset
from orchestrator.spec.model import Model, fold_keys
from orchestrator.spec.scalars import (
    Command,
    Duration,
    Finite,
    Lower,
    Plain,
    Text,
    interpret,
)

Rate = Annotated[
    float,
    BeforeValidator(lambda value: "inf" if str(value).lower() == ".inf" else value),
    Field(gt=0),
    PlainSerializer(lambda value: "inf" if math.isinf(value) else value),
]
_Commas = BeforeValidator(lambda value: value.split(",") if isinstance(value, str) else value)

# Flags of `vllm bench serve` that pasted commands carry, and that a run settles by itself.
BENCH_IGNORED = frozenset(
    {"host", "port", "base_url", "model", "tokenizer", "served_model_name", "trust_remote_code", "disable_tqdm"}
    | {"save_result", "save_detailed", "result_dir", "result_filename", "percentile_metrics"}
)
BENCH_ALIASES = {"input_len": "random_input_len", "output_len": "random_output_len"}


class OutputLen(Plain):
    """A value written as `output-len`, which holds for every data set."""


def _flags(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {name: True if item is None else interpret(item, name) for name, item in value.items()}


_Milliseconds = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Goodput(Model):
    """The limits that a request must meet to count."""

    ttft: _Milliseconds | None = None
    tpot: _Milliseconds | None = None
    e2el: _Milliseconds | None = None

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        if not isinstance(data, str | list):
            return data
        pairs = [word.partition(":") for word in (data if isinstance(data, str) else " ".join(map(str, data))).split()]
        if not all(name and limit for name, _, limit in pairs):
            raise ValueError("these are not limits. Write {ttft: MS, tpot: MS, e2el: MS} or `ttft:MS tpot:MS`")
        return {name: limit for name, _, limit in pairs}


class Bench(Model):
    """The flags of `vllm bench serve`, with its defaults, and the tool that makes the load."""

    tool: Annotated[Literal["builtin", "vllm", "command"], Lower] = "builtin"
    flags: Annotated[dict[str, Any], BeforeValidator(_flags)] = Field(default_factory=dict)
    command: Command | None = None
    result: Text | None = None
    backend: Annotated[Literal["openai", "openai-chat", "vllm"], Lower] = "openai"
    endpoint: Annotated[str, Field(pattern=r"^/[!-~]*$")] | None = None
    dataset_name: Literal["random", "custom", "sharegpt", "recorded"] = "random"
    dataset_path: Text | None = None
    custom_output_len: Annotated[int, Field(ge=-1)] = 256
    sharegpt_output_len: PositiveInt | None = None
    skip_chat_template: bool = False
    num_prompts: Annotated[int, Field(gt=0, le=1_000_000)] = 1000
    duration: Duration | None = None
    request_rate: Rate = math.inf
    burstiness: Rate = 1.0
    max_concurrency: PositiveInt | None = None
    random_input_len: Annotated[int, Field(gt=0, le=20_000_000)] = 1024
    random_output_len: PositiveInt = 128
    random_range_ratio: Annotated[float, Field(ge=0, lt=1)] = 0.0
    random_prefix_len: Annotated[int, Field(ge=0, le=20_000_000)] = 0
    seed: int = 0
    num_warmups: NonNegativeInt = 0
    ignore_eos: bool = True
    temperature: Finite | None = None
    top_p: Finite | None = None
    top_k: int | None = None
    extra_body: Annotated[dict[str, Any], BeforeValidator(interpret)] = Field(default_factory=dict)
    metric_percentiles: Annotated[tuple[Annotated[float, Field(ge=0, le=100)], ...], _Commas] = (99.0,)
    goodput: Goodput | None = None
    _dataset: Dataset | None = PrivateAttr(default=None)

    @property
    def dataset(self) -> Dataset | None:
        return self._dataset

    @computed_field  # type: ignore[prop-decorator]
    @property
    def dataset_digest(self) -> str | None:
        """The data set's digest, which is among a cell's values so that a changed file is a changed cell."""
        return self._dataset.digest if self._dataset else None

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        """Add the defaults that depend on other keys."""
        if not isinstance(data, dict):
            return data
        data = fold_keys(data)
        implied: dict[str, object] = {"tool": "command"} if data.get("command") else {}
        if (name := data.get("dataset_name")) in ("custom", "sharegpt"):
            implied["ignore_eos"] = False
            if isinstance(length := data.get("random_output_len"), OutputLen):
                implied[f"{name}_output_len"] = length
        return data | {key: value for key, value in implied.items() if data.get(key) is None}

    @model_validator(mode="after")
    def _suits_the_tool(self) -> Self:
        if self.tool == "command" and not self.command:
            raise ValueError("tool `command` has nothing to run. Add `command:`")
        for key, tool in (("command", "command"), ("result", "command"), ("flags", "vllm")):
            if getattr(self, key) and self.tool != tool:
                raise ValueError(f"tool `{self.tool}` does not use `{key}`. Set `tool: {tool}`, or remove it")
        if self.duration and self.tool != "builtin":
            raise ValueError(f"tool `{self.tool}` cannot soak. Remove `duration`, or use the built-in tool")
        if self.tool == "command" and self.dataset_name != "random":
            raise ValueError("a command brings its own prompts. Remove `dataset-name`")
        if self.tool == "vllm" and self.dataset_name == "recorded":
            raise ValueError("`vllm bench serve` cannot send recorded requests. Use the built-in tool")
        if self.tool == "vllm" and self.dataset_name == "random" and not self.ignore_eos:
            raise ValueError("`vllm bench serve` always ignores EOS on random prompts. Remove `ignore-eos`")
        if self.result and (self.result.startswith("/") or ".." in self.result.split("/")):
            raise ValueError("`result` is outside {{ out }}. Write a path relative to it")
        return self

    @model_validator(mode="after")
    def _read_dataset(self, info: ValidationInfo) -> Self:
        if not self.custom_output_len:
            raise ValueError("custom-output-len is 0. Give a length, or -1 for each line's `output_tokens`")
        if self.dataset_name == "random":
            if self.dataset_path and "dataset_name" not in self.model_fields_set:
                raise ValueError("`dataset-path` has no format. Add `dataset-name: custom` or `sharegpt`")
        elif not self.dataset_path:
            raise ValueError(f"data set `{self.dataset_name}` needs a file. Add `dataset-path`")
        elif self._dataset is None:
            path = Path((info.context or {}).get("folder", "."), os.path.expanduser(self.dataset_path))
            own_lengths = self.custom_output_len == -1 or self.dataset_name == "recorded"
            self._dataset = read_dataset(path, self.dataset_name, own_lengths)
        return self
