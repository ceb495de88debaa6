"""An image's source, pull requests and patches, resolved once for each command and before any host is used."""

from collections.abc import Callable
from dataclasses import dataclass

from orchestrator.engines.base import Engine
from orchestrator.errors import InputError
from orchestrator.imaging.lock import SoftwareLock
from orchestrator.imaging.source import Changes, Overlay, Source, read_changes, resolve
from orchestrator.imaging.survey import Survey
from orchestrator.spec.image import Image


@dataclass(frozen=True)
class Edits:
    """What goes over an engine that is already built: a source's difference from it, or patches."""

    overlay: Overlay | None = None
    changes: Changes | None = None

    @property
    def key(self) -> str:
        return self.changes.key if self.changes else self.overlay.key if self.overlay else ""

    def make(self, engine: Engine, survey: Callable[[list[str]], Survey], where: str) -> tuple[str, Overlay]:
        """The folder that holds the engine's package, and the files to lay over it."""
        found = survey(list(self.changes.paths) if self.changes else [])
        if found.site is None:
            raise InputError(
                f"image: {where} has no {engine.traits.title} to change. Remove the changes, or name one that has."
            )
        overlay = self.changes.apply(found.originals()) if self.changes else self.overlay
        assert overlay is not None
        return found.site, overlay


@dataclass(frozen=True)
class Code:
    source: Source | None = None
    edits: Edits = Edits()

    @property
    def lock(self) -> SoftwareLock:
        origin = self.source or self.edits.changes
        return {"source": origin.lock} if origin else {}


_resolved: dict[tuple[str | None, str], Code] = {}


def code_of(image: Image | None, say: Callable[[str], None]) -> Code:
    """Remembered, so that a branch cannot move between two cells of one run."""
    if image is None:
        return Code()
    key = image.engine, image.model_dump_json()
    if key not in _resolved:
        _resolved[key] = _resolve(image, say)
    return _resolved[key]


def forget_local(image: Image | None) -> None:
    """Have a checkout or a patch file read again. A program that uses the API may edit them between two servers."""
    if image and (image.source or image.patches):
        _resolved.pop((image.engine, image.model_dump_json()), None)


def _resolve(image: Image, say: Callable[[str], None]) -> Code:
    if image.ref or image.source:
        source = resolve(image, say)
        return Code(source, Edits(source.overlay_since(image.built_from)) if image.built_from else Edits())
    return Code(None, Edits(changes=read_changes(image, say))) if image.prs or image.patches else Code()
