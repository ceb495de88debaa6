"""The router and the KV connector that a server needs beside its engine."""

import re
from collections.abc import Iterable

from packaging.utils import canonicalize_name

from orchestrator.imaging.recipe import Step
from orchestrator.imaging.requirement import Requirement, url_path
from orchestrator.plan.archs import numbers
from orchestrator.plan.images import DEFAULT_CUDA, plan_image, source_of
from orchestrator.spec.image import Image
from orchestrator.spec.topology import Topology


def companion_steps(
    topology: Topology, image: Image, installed: Iterable[str] = (), cuda: str | None = None
) -> tuple[Step, ...]:
    """Return the installs of what neither the parent nor `pip` brings. `installed` and `cuda` are the parent's."""
    present = [*installed, *map(_name, image.pip)]
    lacking = [need for need in image.needs if not any(f"{name}-".startswith(f"{need}-") for name in present)]
    if not lacking or not image.tools:
        return ()
    major = numbers(cuda or plan_image(topology).cuda or DEFAULT_CUDA)[0] if topology.gpus else None
    companions = [source_of(image).companions[need] for need in lacking]
    title = " and ".join(lacking)
    requires = sorted({name for companion in companions for name in companion.requires})
    pins = [pin for companion in companions for pin in companion.pins_for(major)]
    return (
        Step(f"the dependencies of {title}", tuple(Requirement(name, name) for name in requires)),
        Step(title, tuple(Requirement(pin, pin) for pin in pins), resolve=False),
    )


def _name(requirement: str) -> str:
    """Return the distribution's name. Of a file or a URL, it is the last part, which starts with the name."""
    named = re.match(r"\s*(\w[\w.-]*)\s*($|[\[<>=!~;@(])", requirement)
    text = named[1] if named else re.sub(r"(\.git)?(@[^/]*)?/*$", "", url_path(requirement)).rpartition("/")[2]
    return canonicalize_name(text)
