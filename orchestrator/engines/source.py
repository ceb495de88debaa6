"""Where an engine's releases and code come from."""

from collections.abc import Mapping
from dataclasses import dataclass, field

ROUTER_REQUIRES = ("aiohttp", "fastapi", "orjson", "requests", "setproctitle", "uvicorn")


@dataclass(frozen=True)
class Companion:
    """A router or a KV connector. Its pins are installed without their dependencies, which would bring CUDA."""

    pins: tuple[str, ...]
    requires: tuple[str, ...]
    """The dependencies that it does take."""
    cuda_pins: Mapping[int, tuple[str, ...]] = field(default_factory=dict)
    """What replaces `pins` from each major version of CUDA on."""

    def pins_for(self, cuda: int | None) -> tuple[str, ...]:
        fitting = [since for since in self.cuda_pins if cuda and since <= cuda]
        return self.cuda_pins[max(fitting)] if fitting else self.pins


@dataclass(frozen=True)
class Folders:
    """Where things are in its repository."""

    package: str
    """The folder that is installed."""
    top: tuple[str, ...]
    """Other folders by which the top of a checkout is recognised in a patch."""
    kernels: tuple[str, ...]
    inert: tuple[str, ...]
    """How the paths start that are no part of the engine."""
    requirements: str
    """How the paths start that list its dependencies."""
    compiled_late: tuple[str, ...] = ()
    """The suffixes of C++ and CUDA files that are installed as they are, and compiled as the server runs."""

    @property
    def root(self) -> str:
        """What a path in the repository has before the path in site-packages."""
        return self.package.removesuffix(self.name)

    @property
    def name(self) -> str:
        return self.package.rpartition("/")[2]


@dataclass(frozen=True)
class Dockerfile:
    """How to drive its own Dockerfile. An argument is passed only if the file declares it."""

    targets: tuple[str, ...]
    """The stage to build is the first of these that exists."""
    for_cpu: tuple[str, ...]
    """The paths to try first when there is no GPU."""
    args: Mapping[str, str]
    commit_arg: str
    job_args: tuple[str, ...]
    usual: str
    """The declarations to assume when the source is not at hand."""
    uses_uv: bool = False
    thread_args: tuple[str, ...] = ()
    arch_args: tuple[str, ...] = ()
    """Empty if the build is the same for every GPU."""
    cautions: Mapping[str, str] = field(default_factory=dict)
    """What to say when the user switches an argument on."""
    copies_source: str = ""
    """A pattern that a file has unless it clones the engine, and so ignores the source that it is given."""
    kernel_wheels: tuple[str, ...] = ()
    """The distributions from which it takes the kernels, if it does not compile them."""


@dataclass(frozen=True)
class Source:
    package: str
    """Its distribution, which is also the name that Python imports."""
    repository: str
    releases: str
    """The repository of its release images."""
    folders: Folders
    dockerfile: Dockerfile
    release_cudas: Mapping[str, str]
    """The CUDA of its usual image and wheel, from each release on."""
    kernel_package: str
    core_libraries: str
    """A pattern for those libraries of `kernel_package` without which it cannot run on a GPU."""
    system_packages: tuple[str, ...]
    """What its wheels for GPUs need from Debian."""
    cpu_image: str | None = None
    """The suffix of its CPU image's tag, if that is its only CPU build. Otherwise images/cpu has the recipe."""
    default_version: str | None = None
    """The release for a playbook that names no image, on a topology whose image is another engine's."""
    companions: Mapping[str, Companion] = field(default_factory=dict)
    """By the names in its traits' `router_needs` and `split_needs`."""
