"""What one cell builds, serves and measures."""

import math
import re
import shlex
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PlainSerializer,
    PositiveInt,
    model_validator,
)

from orchestrator.spec.image import Image
from orchestrator.spec.model import Model, ModelName
from orchestrator.spec.scalars import Duration, Env, Lower, OneOrMany, Text, VariableName, interpret
from orchestrator.spec.topology import Launcher, Mount, Parallelism
from orchestrator.spec.trials import Check, Fault, Pattern

Outcome = Literal["pass", "start_failure", "crash", "hang", "request_errors", "wrong_output", "inconclusive", "skipped"]
Rate = Annotated[
    float,
    BeforeValidator(lambda value: "inf" if str(value).lower() == ".inf" else value),
    Field(gt=0),
    PlainSerializer(lambda value: "inf" if math.isinf(value) else value),
]
Finite = Annotated[float, Field(allow_inf_nan=False)]
_Commas = BeforeValidator(lambda value: value.split(",") if isinstance(value, str) else value)

# Flags of `vllm bench serve` that pasted commands carry, and that a run settles by itself.
BENCH_IGNORED = frozenset(
    {"host", "port", "base_url", "model", "tokenizer", "served_model_name", "trust_remote_code", "disable_tqdm"}
    | {"save_result", "save_detailed", "result_dir", "result_filename", "percentile_metrics"}
)
BENCH_ALIASES = {"input_len": "random_input_len", "output_len": "random_output_len"}


class Bench(Model):
    """The flags of `vllm bench serve`, with its defaults."""

    backend: Annotated[Literal["openai", "openai-chat", "vllm"], Lower] = "openai"
    endpoint: Annotated[str, Field(pattern=r"^/[!-~]*$")] | None = None
    dataset_name: Literal["random"] = "random"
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


class Timeouts(Model):
    startup: Duration = 3 * 3600.0
    startup_stall: Duration | None = None
    stall: Duration | None = None
    work: Duration = 1800.0
    capture: Duration = 15.0
    cell: Duration | None = None
    stop: Duration = 10.0
    link: Duration = 60.0
    lease: Duration = 300.0


def _joined(value: Any) -> Any:
    return shlex.join(value) if isinstance(value, list) and all(isinstance(word, str) for word in value) else value


class Settings(Model):
    topology: Text | None = None
    image: Image | None = None
    model: ModelName | None = None
    fetch_model: bool | None = None
    engine: Annotated[Literal["vllm", "custom"], Lower] = "vllm"
    command: Annotated[Text, BeforeValidator(_joined)] | None = None
    launcher: Launcher | None = None
    parallelism: Parallelism = Field(default_factory=Parallelism)
    serve: dict[str, Any] = Field(default_factory=dict)
    env: Env = Field(default_factory=dict)
    secrets: Annotated[tuple[VariableName, ...], OneOrMany] = ()
    mounts: Annotated[tuple[Mount, ...], OneOrMany] = ()
    bench: Bench = Field(default_factory=Bench)
    repeats: Annotated[int, Field(gt=0, le=1000)] = 1
    checks: Annotated[tuple[Check, ...], OneOrMany] = ()
    faults: Annotated[tuple[Fault, ...], OneOrMany] = ()
    timeouts: Timeouts = Field(default_factory=Timeouts)

    @property
    def fetches_model(self) -> bool:
        """A custom server fetches its own model unless asked, since `model` may be any name to it."""
        return self.engine == "vllm" if self.fetch_model is None else self.fetch_model

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.engine == "custom" and not self.command:
            raise ValueError("engine `custom` has nothing to run. Add `command:`")
        if self.engine == "vllm" and not self.model:
            remedy = "Add `engine: custom` to run `command`" if self.command else "Add a Hub id or a path"
            raise ValueError(f"`model` is missing. {remedy}")
        return self


class Limit(Model):
    min: Finite | None = None
    max: Finite | None = None

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        if not isinstance(data, str):
            return data
        if not (found := re.fullmatch(r"([<>])=? *(\S+)", data)):
            raise ValueError(f'`{data}` is not a limit. Write {{min: N}}, {{max: N}} or "<= N"')
        return {"max" if found[1] == "<" else "min": found[2]}


class Expectation(Model):
    when: dict[str, Any] = Field(default_factory=dict)
    outcome: Annotated[
        Outcome, BeforeValidator(lambda value: value.lower().replace("-", "_") if isinstance(value, str) else value)
    ] = "pass"
    category: str | None = None
    pattern: Pattern | None = None
    metrics: dict[str, Limit] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _is_a_result(self) -> Self:
        if self.outcome == "inconclusive":
            raise ValueError("`inconclusive` is a fault of the test bed and cannot be expected. Name another outcome")
        return self
