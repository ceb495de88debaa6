"""A deployment is the jobs that make up a server. `plan`, the run and a bundle's scripts all use these objects."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Endpoint:
    """An address at which a job is ready once `/health` answers 200."""

    host: str
    port: int


@dataclass(frozen=True)
class RayHead:
    """The head's port. Ray is ready once it counts every node there, and this many free GPUs."""

    host: str
    port: int
    gpus: int


@dataclass(frozen=True)
class JobPlan:
    role: str
    """This is `ray` or `serve`, and names the job on its node. Ray is ready before any other role starts."""
    node: str
    argv: list[str]
    env: dict[str, str]
    gpus: tuple[str, ...]
    ready: Endpoint | RayHead | None = None
    """A job without this is ready when the head's job of its role is."""


@dataclass(frozen=True)
class NodePlan:
    name: str
    env: dict[str, str]
    """The environment of probes, the load generator and `exec`."""
    files: dict[str, str] = field(default_factory=dict)
    """The text of the files that the jobs need, by path."""


@dataclass(frozen=True)
class Deployment:
    nodes: tuple[NodePlan, ...]
    jobs: tuple[JobPlan, ...]

    def of_role(self, role: str) -> dict[str, JobPlan]:
        """Return the role's jobs by node."""
        return {job.node: job for job in self.jobs if job.role == role}

    def argv(self, node: str, role: str) -> list[str] | None:
        return next((job.argv for job in self.jobs if (job.node, job.role) == (node, role)), None)

    @property
    def ray_head(self) -> RayHead | None:
        return next((job.ready for job in self.jobs if isinstance(job.ready, RayHead)), None)

    @property
    def entry(self) -> Endpoint:
        """Return the address at which the head reaches the server."""
        return next(job.ready for job in self.jobs if isinstance(job.ready, Endpoint))
