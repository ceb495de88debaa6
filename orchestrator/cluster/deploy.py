"""Put a deployment on a cluster's nodes. Ray is started again only when its command or environment changes."""

import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from orchestrator.cluster import ray
from orchestrator.cluster.cluster import Cluster
from orchestrator.engines.vllm.launch import node_variables
from orchestrator.errors import BedError
from orchestrator.node.protocol import JobState
from orchestrator.plan.cells import digest
from orchestrator.plan.commands import plan_cluster
from orchestrator.plan.deployment import Deployment, Endpoint, JobPlan
from orchestrator.providers.node import Node
from orchestrator.secrets import all_spellings, holds_secret, is_secret, secrets_in


def configure(
    cluster: Cluster, plan: Deployment, secret_env: Mapping[str, str], masked: Iterable[str] = ()
) -> Deployment:
    """Give every node its environment and files, and leave Ray running, or stopped if none is planned.

    The nodes mask the secrets of the plan, of `secret_env` and of `masked` in their logs.
    Return the deployment with `secret_env` added to its jobs.
    """

    def with_secrets(node: str, env: dict[str, str], kept: Iterable[str] = ()) -> dict[str, str]:
        own = cluster.topology.nodes[node].env
        # A role's own value stands, as a node's does.
        return env | {name: own.get(name, value) for name, value in secret_env.items() if name not in kept}

    token = secrets.token_hex(32)
    written = secrets_in([[one.env for one in plan.nodes], [[job.env, job.argv] for job in plan.jobs]])
    passed = [value for name, value in secret_env.items() if holds_secret(name, value) or not is_secret(name)]
    hidden = all_spellings({*passed, *written, *masked, token})
    nodes = {one.name: one for one in plan.nodes}
    jobs = (replace(job, env=with_secrets(job.node, job.env, plan.own_env(job))) for job in plan.jobs)
    plan = replace(plan, jobs=tuple(jobs))
    rays = plan.named("ray")

    def configure_on(node: Node) -> JobState | None:
        env = with_secrets(node.name, nodes[node.name].env)
        if rays and env["HOME"] != cluster.sites[node.name].home:
            raise BedError(f"{node.name}: `env` sets HOME, which must stay private to keep Ray offline. Remove it.")
        return node.supervisor.configure(env, hidden, nodes[node.name].files)["jobs"].get("ray")

    running = cluster.each(configure_on).values()
    key = digest([[job.env, job.argv] for job in rays.values()])
    # A Ray that `up` started has vLLM's variables. Another engine ignores them, so they are no reason to restart it.
    spare = {name: node_variables(site.address, not cluster.topology.gpus) for name, site in cluster.sites.items()}
    keys = key, digest([[spare[job.node] | job.env, job.argv] for job in rays.values()])
    if not all(job and job["exit"] is None and job["key"] in keys for job in running):
        if any(running):
            ray.stop(cluster)
        if plan.ray_head:
            ray.start(cluster, rays, plan.ray_head, key, token)
    return plan


def configure_without_ray(cluster: Cluster, secret_env: Mapping[str, str] | None = None) -> None:
    """Give the nodes the topology's own environment, for probes."""
    bare = cluster.topology.model_copy(update={"launcher": "native"})
    configure(cluster, plan_cluster(bare, cluster.sites), secret_env or {})


def start_jobs(cluster: Cluster, jobs: Sequence[JobPlan], logs: Mapping[str, str]) -> None:
    """Start jobs of a configured deployment, without waiting for them. `logs` has the log for each job's name."""

    def start_on(node: Node) -> None:
        for job in (job for job in jobs if job.node == node.name):
            ready = job.ready if isinstance(job.ready, Endpoint) else None
            health, path = ((ready.host, ready.port), ready.path) if ready else (None, "")
            node.supervisor.start(
                job.name, job.argv, logs[job.name], "engine", env=job.env, health=health, health_path=path
            )

    cluster.each(start_on)
