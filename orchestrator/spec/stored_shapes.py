"""What commands rely on in a run folder's JSON files. Other keys are free."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from orchestrator.spec.settings import Outcome

_NAME = r"[^/.\x00][^/\x00]*"
Name = Annotated[str, Field(pattern=f"^{_NAME}$")]
AttemptFolder = Annotated[str, Field(pattern=f"^cells/{_NAME}/[0-9]+$")]
Mapping = dict[str, Any]


class Shape(BaseModel):
    model_config = ConfigDict(strict=True, defer_build=True)


class Row(Shape):
    id: Name
    outcome: Outcome
    expected: Outcome = "pass"
    axes: Mapping = {}
    reason: str = ""
    category: str | None = None
    root_cause: str | None = None
    signature: str | None = None
    where: str | None = None
    ranks: list[str] = []
    odd_ranks: list[Mapping] = []
    advice: list[str] = []
    advisories: list[str] = []
    metrics: Mapping = {}
    transport: Mapping | None = None
    unmet: list[str] = []
    folder: AttemptFolder | None = None
    folders: list[AttemptFolder] = []
    attempts: list[Outcome] = []
    log_bytes: list[int] = []
    repeats: int = 1
    seconds: float = 0


class Shard(Shape):
    number: int
    of: Annotated[int, Field(le=1_000_000)]
    matrix: str
    order: list[Name]


class Summary(Shape):
    cells: list[Row]
    playbook: str = ""
    finished: bool = False
    exit_status: Literal[0, 1, 2, 3, 130] | None = None
    problems: list[str] = []
    shard: Shard | None = None
    findings: Mapping | None = None


class Lock(Shape):
    clusters: dict[str, Mapping] = {}


class Ending(Shape):
    kind: Literal["finished", "exit", "unhealthy", "stall", "timeout", "bed", "interrupted"]
    detail: str = ""
    exits: list[Mapping] = []


class Evidence(Shape):
    format: int
    phase: Literal["start", "bench"]
    ending: Ending
    requested: int = 0
    hosts: int = 0
    fabric: str = ""
    references: dict[str, Name] = {}
    missing: list[str] = []
    seconds: dict[str, float] = {}


class Load(Shape):
    settings: Mapping = {}
    checks: list[Mapping] = []


class Commands(Shape):
    nodes: list[Mapping] = []


class Case(Shape):
    format: int
    playbook: Mapping
    before: list[Mapping]
    topology: Mapping
    lock: Mapping
    identities: dict[str, list[str]]
    own_prompts: bool


class Bench(Shape):
    finished: bool = False
    completed: int = 0
    failed: int = 0
    first_error: Mapping | None = None


class Checks(Shape):
    answers: list[Any] = []
