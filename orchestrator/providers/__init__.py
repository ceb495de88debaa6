"""A provider gives a topology its nodes: SSH hosts and this machine, a Slurm job, or the pods of a Kubernetes Job."""

from orchestrator.hosts.pool import Pool
from orchestrator.providers.base import Provider
from orchestrator.spec.topology import Topology


def provider_for(pool: Pool, topology: Topology, hardware: bool = False) -> Provider:
    """Return the topology's provider. Commands that start nothing go without `hardware`, which is slow to read."""
    if topology.provider and topology.provider.slurm:
        from orchestrator.providers.slurm.provider import SlurmProvider

        return SlurmProvider(pool, topology, topology.provider.slurm)
    if topology.provider and topology.provider.kubernetes:
        from orchestrator.providers.kubernetes.provider import KubernetesProvider

        return KubernetesProvider(pool, topology, topology.provider.kubernetes)
    from orchestrator.providers.hosts.provider import HostsProvider

    return HostsProvider(pool, topology, hardware)
