"""Where an engine's releases and code come from."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Source:
    package: str
    """Its distribution, which is also the name that Python imports."""
    repository: str
    releases: str
    """The repository of its release images."""
    default_version: str | None = None
    """The release for a playbook that names no image, on a topology whose image is another engine's."""
