"""Source code on the controller: refs, pull requests and patches become a build context or an overlay."""

from orchestrator.imaging.source.arguments import build_arguments, check_archs
from orchestrator.imaging.source.changes import Changes, read_changes
from orchestrator.imaging.source.overlay import Overlay
from orchestrator.imaging.source.resolution import resolve
from orchestrator.imaging.source.tree import Source

__all__ = [
    "Changes",
    "Overlay",
    "Source",
    "build_arguments",
    "check_archs",
    "read_changes",
    "resolve",
]
