"""The Indexed Job that holds a cluster. Nothing in it is secret: the records and the variables follow over `exec`."""

import json
import math
import re
from collections.abc import Mapping

from orchestrator.errors import InputError
from orchestrator.hosts.runtime import ISOLATED, NODE_FOLDER
from orchestrator.providers.kubernetes.kubectl import Kubectl, Manifest, complaint
from orchestrator.providers.scheduled.laying import START_UP
from orchestrator.providers.scheduled.queue import FIRST_CONTACT
from orchestrator.spec.provider import Kubernetes
from orchestrator.spec.topology import Topology

CONTAINER = "node"
ROOT = "/orchestrator"
OURS = "app.kubernetes.io/managed-by=orchestrator"
CLUSTER = "orchestrator/cluster"
RECORD = "orchestrator/record"
CAPABILITIES = ["IPC_LOCK", "SYS_NICE", "SYS_PTRACE"]
GPU = "nvidia.com/gpu"

# A pod that hears from no controller ends itself. While it waits for the others, the controller touches `waiting`.
_PAYLOAD = f"""trap 'exit 0' TERM
count=0
until [ -e {ROOT}/go ]; do
    [ ! -e {ROOT}/waiting ] || {{ rm {ROOT}/waiting; count=0; }}
    [ $((count += 1)) -le {int(FIRST_CONTACT * 20)} ] || {{ echo no controller came; exit 0; }}
    sleep 0.05
done
{START_UP}"""


def job_name(topology: str, cluster: str, attempt: int) -> str:
    """A pod's host name adds its index to this, and holds 63 characters."""
    stem = re.sub(r"[^a-z0-9]+", "-", topology.lower())[:28].strip("-")
    return f"orchestrator-{stem}-{cluster}" + (f"-r{attempt}" if attempt else "")


def pod_template(topology: Topology, settings: Kubernetes, image: str, capabilities: bool) -> Manifest:
    limits = dict(settings.resources)
    if topology.gpus and not any(name.startswith((GPU, "nvidia.com/mig-")) for name in limits):
        limits[GPU] = str(topology.gpus.per_node)
    volumes: list[tuple[Manifest, Manifest]] = [
        ({"name": "orchestrator", "emptyDir": {}}, {"mountPath": ROOT}),
        ({"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": settings.shm}}, {"mountPath": "/dev/shm"}),
    ]
    volumes += [
        (
            {"name": f"mount-{number}", "hostPath": {"path": mount.source, "type": "Directory"}},
            {"mountPath": mount.target, "readOnly": mount.read_only},
        )
        for number, mount in enumerate({one.target: one for one in topology.mounts}.values())
    ]
    container = {
        "name": CONTAINER,
        "image": image,
        "command": [
            "sh",
            "-c",
            _PAYLOAD.replace("$(", "$$("),
            "sh",
            "python3",
            *ISOLATED,
            f"{NODE_FOLDER}/node",
            "supervise",
        ],
        "resources": {"limits": limits},
        "volumeMounts": [{"name": volume["name"], **mount} for volume, mount in volumes],
        # A CUDA image would otherwise see every GPU of its host, none of which it was given.
        **({} if topology.gpus else {"env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}]}),
        **({"securityContext": {"capabilities": {"add": CAPABILITIES}}} if capabilities else {}),
    }
    spec = {
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,  # A Service named vllm would set VLLM_PORT.
        "terminationGracePeriodSeconds": 15,
        "containers": [container],
        "volumes": [volume for volume, _ in volumes],
        # The Job's own deadline would delete the pods, and the reason with them.
        **({"activeDeadlineSeconds": math.ceil(settings.time)} if settings.time else {}),
    }
    return {"metadata": {}, "spec": spec}


def patched(kubectl: Kubectl, template: Manifest, patch: Manifest) -> Manifest:
    """Apply the topology's `pod` as `kubectl patch` does. A container without a name is ours."""
    if not patch:
        return template
    if containers := patch.get("spec", {}).get("containers"):
        patch = {**patch, "spec": {**patch["spec"], "containers": [{"name": CONTAINER, **one} for one in containers]}}
    pod = {"apiVersion": "v1", "kind": "Pod", **template, "metadata": {"name": "pod"}}
    args = ["patch", "--local", "--filename=-", "--output=json", f"--patch={json.dumps(patch)}"]
    done = kubectl.run(args, json.dumps(pod).encode())
    if done.status:
        raise InputError(f"provider.kubernetes.pod: it is no patch of a pod: {complaint(done)}. Correct it.")
    result = json.loads(done.stdout)
    return {
        "metadata": {key: value for key, value in result["metadata"].items() if key != "name"},
        "spec": result["spec"],
    }


def job_manifest(
    name: str, cluster: str, pods: int, template: Manifest, label: Mapping[str, object], ttl: int
) -> Manifest:
    """The Job has its pods' labels too, since Kueue looks for its queue's name there."""
    given = template["metadata"]
    labels = {**given.get("labels", {}), **dict([OURS.split("=")]), CLUSTER: cluster}
    annotations = {**given.get("annotations", {}), RECORD: json.dumps(label)}
    spec = {
        "completionMode": "Indexed",
        "completions": pods,
        "parallelism": pods,
        "backoffLimitPerIndex": 0,  # A pod that fails is not replaced, and the others live on with their evidence.
        "ttlSecondsAfterFinished": ttl,
        "template": {**template, "metadata": {**given, "labels": labels, "annotations": annotations}},
    }
    metadata = {"name": name, "labels": labels, "annotations": {RECORD: annotations[RECORD]}}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}
