"""Compile a source with its own Dockerfile."""

from orchestrator.imaging.builder import REPOSITORY, Build
from orchestrator.imaging.source import Source, build_arguments
from orchestrator.plan.cells import digest
from orchestrator.plan.images import ImagePlan
from orchestrator.spec.image import Image

TREE_LABEL = "orchestrator.tree"
# These depend on the host or the commit, and not on what is compiled.
_NOT_IN_THE_KEY = ("max_jobs", "nvcc_threads", "VLLM_BUILD_COMMIT")


def source_build(
    source: Source, image: Image, plan: ImagePlan, platform: str, memory: int, cpus: int
) -> tuple[Build, list[str]]:
    """The build and notes about it. Sources that differ only in Python get the same tag."""
    path = source.dockerfile(cpu=plan.gpu is None)
    chosen = build_arguments(
        source.text(path),
        platform=platform,
        cuda=plan.cuda if plan.gpu else None,
        cuda_archs=plan.cuda_archs,
        memory_bytes=memory,
        cpus=cpus,
        commit=source.commit,
        overrides=image.build_args,
    )
    lasting = {name: value for name, value in chosen.args.items() if name not in _NOT_IN_THE_KEY}
    tag = f"{REPOSITORY}vllm:{digest([source.native_key, path, chosen.target, lasting, platform], 16)}"
    return Build(tag, path, chosen.target, chosen.args, {TREE_LABEL: source.tree}, online=True), chosen.notes
