"""The router and the KV connector that a server needs beside its engine."""

from collections.abc import Iterable

from orchestrator.imaging.recipe import Step
from orchestrator.imaging.requirement import Requirement, is_build_of, name_of
from orchestrator.plan.archs import numbers
from orchestrator.plan.images import DEFAULT_CUDA, engine_of, plan_image
from orchestrator.spec.image import Image
from orchestrator.spec.topology import Topology


def companion_steps(
    topology: Topology, image: Image, installed: Iterable[str] = (), cuda: str | None = None
) -> tuple[Step, ...]:
    """Return the installs of what neither the parent nor `pip` brings. `installed` and `cuda` are the parent's."""
    present = [*installed, *map(name_of, image.pip)]
    lacking = [need for need in image.needs if not any(is_build_of(name, need) for name in present)]
    if not lacking or not image.tools:
        return ()
    major = numbers(cuda or plan_image(topology).cuda or DEFAULT_CUDA)[0] if topology.gpus else None
    companions = [engine_of(image).source.companions[need] for need in lacking]
    title = " and ".join(lacking)
    requires = sorted({name for companion in companions for name in companion.requires})
    pins = [pin for companion in companions for pin in companion.pins_for(major)]
    return (
        Step(f"the dependencies of {title}", tuple(Requirement(name, name) for name in requires)),
        Step(title, tuple(Requirement(pin, pin) for pin in pins), resolve=False),
    )
