"""A bundle's setup.sh and its inputs, which make the engine's environment or image with pip and Docker alone."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from orchestrator.errors import InputError
from orchestrator.imaging import layers
from orchestrator.imaging.preview import assumed_build
from orchestrator.imaging.recipe import TORCH_CPU_INDEX, Step
from orchestrator.imaging.requirement import Requirement, is_build_of, name_of
from orchestrator.plan.cells import Cell
from orchestrator.plan.images import engine_of, plan_image, repo_of
from orchestrator.report.bug.render import render
from orchestrator.spec.image import Image
from orchestrator.store.files import read_json, write_text

_PIN = re.compile(r"\w[\w.-]*==[\w.!]+")


def write_setup(folder: Path, cell: Cell) -> str:
    """Write setup/, and return the script's text."""
    topology, image = cell.topology, cell.topology.image or Image()
    docker, compiles = topology.isolated, layers.compiles(image)
    # Files of the reporter's machine are not in the bundle, and are not read here.
    remote = {"pip": tuple(filter(_is_remote, image.pip)), "wheel": image.wheel if _is_remote(image.wheel) else None}
    missing = [text for text in (*image.pip, image.wheel) if text and not _is_remote(text)]
    image = image.model_copy(update=remote)
    system: tuple[str, ...] = ()
    try:
        if docker:
            packages = layers.packages_for(topology, image, None)
            steps, system = packages.recipe.steps, packages.system
        else:
            steps = layers.recipe_for(topology, image).steps
    except InputError:  # The version of a user's own environment, which no recipe has.
        steps, missing = (), [*missing, f"{engine_of(image).traits.title} {image.version} for the CPU"]
    lock = read_json(folder / "lock.json") or {}
    # pip cannot resolve as of a date, so a release is held to the packages that the run had.
    steps = tuple(replace(step, constraints=_pins(lock, step.package)) if step.release else step for step in steps)
    steps = tuple(_as_in_the_run(step, image.needs, lock.get("packages") or {}) for step in steps)
    installs = [_install(folder / "setup", number, step) for number, step in enumerate(steps, 1)]
    values = {
        "docker": docker,
        "image": image,
        "repo": repo_of(image),
        "folders": engine_of(image).source.folders,
        "pulls": lock.get("source", {}).get("prs", []) if image.prs else [],
        "patches": [Path(patch).name for patch in image.patches],
        "build": compiles
        and shlex.join([*assumed_build(image, plan_image(topology), "repro-engine").argv()[:-1], "."]),
        "missing": missing,
    }
    write_text(folder / "setup" / "install.sh", render("install.sh", installs=installs, **values))
    if docker:
        parent = "repro-engine" if compiles else layers.base_name(topology, image)
        write_text(folder / "setup" / "Dockerfile", render("Dockerfile", parent=parent, system=system, **values))
    return render("setup.sh", **values)


def _pins(lock: Mapping[str, object], engine: str) -> str:
    """A version with a local part, such as torch's `+cu128`, is on no default index."""
    packages = found if isinstance(found := lock.get("packages"), dict) else {}
    lines = (f"{name}=={version}" for name, version in packages.items() if name != engine)
    return "\n".join(line for line in lines if _PIN.fullmatch(line))


def _as_in_the_run(step: Step, needs: tuple[str, ...], packages: Mapping[str, str]) -> Step:
    """An image may have had its own router or connector, which our pins must not replace."""
    own = [need for need in needs if any(is_build_of(name_of(item.line), need) for item in step.requirements)]
    pins = [f"{name}=={version}" for name, version in packages.items() if any(is_build_of(name, one) for one in own)]
    kept = tuple(Requirement(pin, pin) for pin in pins if _PIN.fullmatch(pin))
    return replace(step, requirements=kept) if kept and not step.resolve else step


def _is_remote(requirement: str | None) -> bool:
    return bool(requirement) and ("/" not in str(requirement) or "https://" in str(requirement))


def _install(folder: Path, number: int, step: Step) -> str:
    """pip's arguments for one step, in `folder`."""
    argv = ["--no-deps"] * (not step.resolve) + ["--require-hashes"] * step.hashed
    argv += [f"./{wheel.write(folder).name}" for wheel in step.wheels]
    texts = {"requirement": "\n".join(item.line for item in step.requirements), "constraint": step.constraints}
    for kind, text in texts.items():
        if text:
            write_text(folder / f"{kind}s-{number}.txt", text + "\n")
            argv += [f"--{kind}", f"{kind}s-{number}.txt"]
    plain = f"pip_install {shlex.join(argv)}"
    return f"{plain} || {plain} --extra-index-url {TORCH_CPU_INDEX}" if step.cpu_torch else plain
