"""What an image is, in terms that hold on every engine."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from orchestrator.errors import BedError
from orchestrator.hosts.pool import Host
from orchestrator.plan.cells import digest

_CONFIG = (
    *("Cmd", "Entrypoint", "Env", "ExposedPorts", "Healthcheck", "Labels"),
    *("OnBuild", "Shell", "StopSignal", "User", "Volumes", "WorkingDir"),
)


@dataclass(frozen=True)
class ImageInfo:
    content: str
    """64 hex digits, equal wherever the layers and the settings are."""
    layers: tuple[str, ...]
    size: int
    labels: dict[str, str]
    platform: str
    id: str = field(compare=False)
    """Good on this engine only: Docker's two stores give one image different ids."""
    tags: tuple[str, ...] = field(compare=False)


def inspect_image(host: Host, name: str) -> ImageInfo | None:
    from orchestrator.hosts.docker_api import EngineRefusalError

    try:
        with host.docker.api(f"inspect {name}") as api:
            return describe(api.inspect_image(name))  # type: ignore[no-untyped-call]
    except EngineRefusalError as error:
        if error.status == 404:
            return None
        raise


def describe(inspected: Mapping[str, Any]) -> ImageInfo:
    """Engines differ in whether they leave an unset field out, or give it as null or empty."""
    config = inspected.get("Config") or {}
    settings = {key: config[key] for key in _CONFIG if config.get(key)}
    if check := settings.get("Healthcheck"):
        settings["Healthcheck"] = {key: value for key, value in check.items() if value}
    layers = tuple((inspected.get("RootFS") or {}).get("Layers") or ())
    platform = f"{inspected.get('Os')}/{inspected.get('Architecture')}"
    return ImageInfo(
        content=digest([platform, layers, settings], 64),
        layers=layers,
        size=inspected.get("Size") or 0,
        labels=settings.get("Labels", {}),
        platform=platform,
        id=inspected["Id"],
        tags=tuple(inspected.get("RepoTags") or ()),
    )


def all_images(host: Host) -> list[ImageInfo]:
    with host.docker.api("list images") as api:
        ids = api.images(quiet=True)
    found = []
    for one in dict.fromkeys(ids):
        try:
            found.append(inspect_image(host, str(one)))
        except BedError:
            continue  # Somebody's damaged image only costs us the chance to reuse its layers.
    return [image for image in found if image]


def history(host: Host, image: ImageInfo) -> list[tuple[object, int]]:
    """Each build step, lowest first, with the bytes that it added."""
    with host.docker.api("read an image's history") as api:
        steps = api.history(image.id)  # type: ignore[no-untyped-call]
    return [((step.get("Created"), step.get("CreatedBy")), step.get("Size") or 0) for step in reversed(steps or [])]
