"""The errors that a user sees. Each maps to one exit status."""

from collections.abc import Iterable


class OrchestratorError(Exception):
    """One or more problems, each a line with its place, fact and remedy."""

    exit_status: int

    def __init__(self, problems: str | Iterable[str]) -> None:
        self.problems = [problems] if isinstance(problems, str) else list(dict.fromkeys(problems))
        super().__init__("\n".join(self.problems))


class EngineError(OrchestratorError):
    """The engine did not do what was expected of it."""

    exit_status = 1


class InputError(OrchestratorError):
    """Bad input. Nothing was touched."""

    exit_status = 2


class BedError(OrchestratorError):
    """The test bed itself failed or is not clean. Never the engine's fault."""

    exit_status = 3


class LinkError(BedError):
    """A host or its supervisor did not answer. Trying again may help."""


class HeldError(BedError):
    """Someone else has claimed the GPUs."""


class TakenAwayError(BedError):
    """A scheduler has ended the allocation, or a part of it."""


class BuildError(BedError):
    """An image or environment does not build, or cannot be had."""


class NotBuiltError(BedError):
    """Something would have to be built or copied first, and the caller only looks."""

    def __init__(self, text: str, differs: bool = False) -> None:
        super().__init__(text)
        self.differs = differs
