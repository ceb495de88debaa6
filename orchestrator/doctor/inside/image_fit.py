"""`image-fit`: the engine holds code for the node's GPUs, and its driver can run that code."""

from orchestrator.cluster.cluster import Cluster
from orchestrator.doctor.finding import Finding, fact_and_remedy
from orchestrator.doctor.inside.ask import unanswered
from orchestrator.imaging.fit import Fit, check_fit
from orchestrator.plan.images import ImagePlan, plan_image
from orchestrator.providers.node import Node


def check(cluster: Cluster) -> list[Finding]:
    plan = plan_image(cluster.topology)
    results = cluster.attempt(lambda node: node_fit(node, plan))
    findings = [finding for name, fit in results.values.items() for finding in judge(name, fit)]
    return findings + unanswered(["image-fit"], results)


def node_fit(node: Node, plan: ImagePlan) -> Fit:
    """Check the image on a node that has its planned environment."""
    return check_fit(node.supervisor.run, lambda *args: node.runtime.program(*args, site_packages=True), plan)


def judge(node: str, fit: Fit) -> list[Finding]:
    """Turn the gravest reason into a finding. The notes on an image that fits are for `build` to show."""
    if fit.verdict == "fits":
        return []
    first, *others = fit.reasons
    fact, remedy = fact_and_remedy(first)
    if fit.verdict == "unknown":
        return [Finding("image-fit", "not_checked", node, fact, remedy)]
    more = f". `orchestrator build` lists {len(others)} more" if others else ""
    return [Finding("image-fit", "error", node, fact, (remedy or "Use an image built for this GPU") + more)]
