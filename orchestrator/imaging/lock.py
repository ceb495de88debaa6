"""What `lock.json` records of a cluster's software."""

from typing import TypedDict

from orchestrator.imaging.source.changes import ChangesLock
from orchestrator.imaging.source.tree import SourceLock


class SoftwareLock(TypedDict, total=False):
    source: SourceLock | ChangesLock
    image: str
    content: str
    platform: str
    cuda_archs: list[str]
    environment: str
    packages: dict[str, str]
    overlay: str
    models: dict[str, str]
