from orchestrator.plan.images import plan_image
from orchestrator.spec.topology import Topology


def planned(gpus, image=None):
    gpus = {"model": gpus} if isinstance(gpus, str) else gpus
    return plan_image(Topology.model_validate({"name": "t", "nodes": {"a": {}}, "gpus": gpus, "image": image}))
