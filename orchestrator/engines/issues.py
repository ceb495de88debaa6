"""What an engine's maintainers expect of a bug report."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from orchestrator.engines.launch import Flags
from orchestrator.spec.bench import Bench


@dataclass(frozen=True)
class RandomLoad:
    """A bench on random prompts, for the engine's own load generator to send."""

    bench: Bench
    model: str
    served_name: str | None
    """This is None if it is the model's own."""
    serve: Flags
    port: int
    seed: int | None
    release: tuple[int, ...]


@dataclass(frozen=True)
class IssueForm:
    product: str
    title_prefix: str
    headings: Mapping[str, str]
    """The template's sections in their order: `environment`, `description`, `checklist`, and maybe `reproduction`."""
    checklist: tuple[str, ...]
    collector: str
    """The module that describes the environment."""
    collector_command: str
    """How the template says to run it."""
    bench: Callable[[RandomLoad], list[str] | None]
    """Gives the command of its own load generator, or None if that cannot send such a load."""
    default_port: int
    optional_flags: tuple[str, ...] = ()
    """Flags of ours that a reader can leave out, since each has a default that works."""
    community_builds: tuple[str, ...] = ()
    """Distributions of the engine that are not its project's own."""
