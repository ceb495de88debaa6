"""Compile a source with its own Dockerfile."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from orchestrator.errors import InputError
from orchestrator.imaging import dating
from orchestrator.imaging.builder import REPOSITORY, Build
from orchestrator.imaging.requirement import is_build_of, name_of
from orchestrator.imaging.source import Source, build_arguments, check_archs
from orchestrator.imaging.source.dockerfile import read_declarations
from orchestrator.imaging.source.kinds import listing
from orchestrator.plan.archs import numbers
from orchestrator.plan.cells import digest
from orchestrator.plan.images import ImagePlan, cuda_problems, stated_cuda
from orchestrator.spec.image import Image

TREE_LABEL = "orchestrator.tree"
_OWN_INDEX = re.compile(r"(PIP|UV)_(EXTRA_)?INDEX_URL")
_FIRST_TORCH = {"12.4": "2.4", "12.6": "2.6", "12.8": "2.7", "12.9": "2.8", "13.0": "2.9"}
"""The first torch that was built for each CUDA."""


@dataclass(frozen=True)
class Compile:
    build: Build
    dockerfile: str
    files: dict[str, str]
    """What the context holds besides the source."""
    notes: list[str]


def source_cuda(source: Source, image: Image, plan: ImagePlan) -> str | None:
    """Return the CUDA of a compile: the one asked for, else the Dockerfile's own unless the GPU needs more."""
    if plan.gpu is None:
        return None
    own = _own_cuda(source)
    return stated_cuda(image) or (own and max(own, plan.least_cuda or own, key=numbers))


def check_source(source: Source, image: Image, plan: ImagePlan) -> None:
    """Refuse a compile that would fail, or give an engine that cannot run on the GPU."""
    check_archs(source, plan.cuda_archs)
    _check_all_is_built(source, image, plan)
    if not plan.gpu or not (cuda := source_cuda(source, image, plan)):
        return
    if problems := list(cuda_problems(image, plan.gpu, cuda, lambda *_: source.name)):
        raise InputError(problems)
    own = _own_cuda(source)
    pins = source.text("requirements/cuda.txt") + source.text("requirements-cuda.txt")
    torch = re.search(r"(?m)^torch *== *([\d.]+)", pins)
    first = max(
        (first for since, first in _FIRST_TORCH.items() if numbers(cuda) >= numbers(since)), key=numbers, default="0"
    )
    if own and torch and numbers(cuda)[:2] > numbers(own)[:2] and numbers(torch[1]) < numbers(first):
        remedy = f"Remove `cuda` to build with its own {own}, or choose" if stated_cuda(image) else "Choose"
        why = "was asked for" if stated_cuda(image) else f"is the least for {plan.gpu.name}"
        raise InputError(
            f"{source.name}: CUDA {cuda} {why}, but the source pins torch {torch[1]}, and that CUDA needs torch "
            f"{first} or later. {remedy} a newer ref."
        )


def _check_all_is_built(source: Source, image: Image, plan: ImagePlan) -> None:
    """Refuse a build that would succeed without the code that is to be tested."""
    facts, title = source.engine.source.dockerfile, source.engine.traits.title
    if facts.copies_source and not re.search(facts.copies_source, source.text(path := source.dockerfile(not plan.gpu))):
        raise InputError(
            f"{source.name}: its {path} clones {title} instead of building this source. Name a built engine in "
            "`from` or `python`, and its commit in `built_from`."
        )
    supplied = any(is_build_of(name_of(text), wheel) for text in image.pip for wheel in facts.kernel_wheels)
    if facts.kernel_wheels and not supplied and (changed := source.changed_kernels()):
        raise InputError(
            f"{source.name}: the changes to {listing(changed)} would not be tested, since the Dockerfile of {title} "
            f"installs released kernels. Build the wheel of {facts.kernel_wheels[0]} with them, and name it in `pip`."
        )


def source_build(source: Source, image: Image, plan: ImagePlan, platform: str, memory: int, cpus: int) -> Compile:
    """Sources that differ only in Python get the same tag."""
    path = source.dockerfile(cpu=plan.gpu is None)
    text, files, dated, notes = source.text(path), dict[str, str](), dict[str, str](), list[str]()
    if re.search(r"\buv (pip|sync)\b", text):
        text, dated = dating.dated_dockerfile(text), _cutoff(source, image.build_args, notes)
        files = {dating.DOCKERFILE: text, dating.SETTINGS_FILE: dating.uv_settings(source.requirements())}
        notes.append(f"{dating.DOCKERFILE} is {path} with two lines for uv after each FROM")
    elif re.search(r"\bpip3? install\b", text):
        notes.append(f"{path} does not install with uv, so the build takes today's packages")
    facts = source.engine.source.dockerfile
    chosen = build_arguments(
        text,
        platform=platform,
        cuda=image.cuda or source_cuda(source, image, plan),
        cuda_archs=plan.cuda_archs,
        memory_bytes=memory,
        cpus=cpus,
        commit=source.commit,
        overrides=image.build_args,
        facts=facts,
    )
    # These depend on the host or the commit, and not on what is compiled.
    fleeting = (*facts.job_args[:1], *facts.thread_args[:1], facts.commit_arg)
    lasting = {name: value for name, value in chosen.args.items() if name not in fleeting}
    # The commit's date is left out, since it differs between commits that can share a compile.
    key = [source.native_key, path, chosen.target, lasting, platform, *(["dated"] if dated else [])]
    tag, labels = f"{REPOSITORY}{source.engine.source.package}:{digest(key, 16)}", {TREE_LABEL: source.tree}
    build = Build(tag, dating.DOCKERFILE if files else path, chosen.target, chosen.args | dated, labels, online=True)
    return Compile(build, text, files, chosen.notes + notes)


def _own_cuda(source: Source) -> str | None:
    own = read_declarations(source.text(source.dockerfile())).args.get("CUDA_VERSION", "")
    return own if numbers(own) else None


def _cutoff(source: Source, overrides: Mapping[str, str], notes: list[str]) -> dict[str, str]:
    if dating.CUTOFF in overrides:
        return {}
    if source.date is None:
        notes.append("Local changes edit the requirements, so the build takes today's packages")
        return {}
    cutoff = dating.cutoff_after(source.date)
    if index := next(filter(_OWN_INDEX.fullmatch, overrides), None):
        notes.append(
            f"The build takes today's packages, since uv finds none on an index without upload dates. If {index} "
            f"has them, set {dating.CUTOFF} to {cutoff} in build_args"
        )
        return {}
    notes.append(f"The build takes packages from before {cutoff}. {dating.CUTOFF} in build_args changes that")
    return {dating.CUTOFF: cutoff}
