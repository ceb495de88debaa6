"""The Job that Kubernetes is given."""

import json
import re
from types import SimpleNamespace

import pytest

from orchestrator.errors import InputError
from orchestrator.providers.kubernetes.manifest import CLUSTER, RECORD, job_manifest, job_name, patched, pod_template
from orchestrator.spec.topology import Topology

GPUS = {"model": "B200", "per_node": 8}


def template(capabilities=True, gpus=GPUS, mounts=(), **settings):
    data = {"name": "t", "nodes": 2, "provider": {"kubernetes": settings}, "gpus": gpus, "mounts": list(mounts)}
    topology = Topology.model_validate(data | {"env": {"HF_TOKEN": "q7Zp2"}})
    return pod_template(topology, topology.provider.kubernetes, "a/b:1", capabilities)


def container(**options):
    return template(**options)["spec"]["containers"][0]


def test_the_job_runs_each_index_once_and_keeps_its_own_labels():
    given = template() | {"metadata": {"labels": {"kueue.x-k8s.io/queue-name": "q", CLUSTER: "other"}}}
    job = job_manifest("j", "0a1b2c3d", 3, given, {"topology": "t"}, 60)
    pod = job["spec"].pop("template")
    assert job["spec"] == {
        "completionMode": "Indexed",
        "completions": 3,
        "parallelism": 3,
        "backoffLimitPerIndex": 0,
        "ttlSecondsAfterFinished": 60,
    }
    for metadata in (job["metadata"], pod["metadata"]):
        assert metadata["labels"] == {
            "kueue.x-k8s.io/queue-name": "q",
            "app.kubernetes.io/managed-by": "orchestrator",
            CLUSTER: "0a1b2c3d",
        }
        assert json.loads(metadata["annotations"][RECORD]) == {"topology": "t"}


def test_a_pod_has_no_token_no_service_variables_and_no_secret():
    spec = template(time="90.5s")["spec"]
    assert (spec["automountServiceAccountToken"], spec["enableServiceLinks"]) == (False, False)
    assert (spec["restartPolicy"], spec["activeDeadlineSeconds"]) == ("Never", 91)
    assert "q7Zp2" not in json.dumps(spec) and "activeDeadlineSeconds" not in template()["spec"]


@pytest.mark.parametrize(
    ("resources", "gpus"),
    [
        ({}, "8"),
        ({"cpu": "64", "memory": "1Ti", "rdma/ib": "1"}, "8"),
        ({"nvidia.com/hostdev": "8"}, "8"),
        ({"nvidia.com/mlnxnics": "8"}, "8"),
        ({"nvidia.com/gpu": "4"}, "4"),
        ({"nvidia.com/gpu.shared": "8"}, None),
    ],
)
def test_gpus_are_asked_for_unless_the_resources_name_them(resources, gpus):
    assert container(resources=resources)["resources"]["limits"] == resources | (
        {"nvidia.com/gpu": gpus} if gpus else {}
    )


def test_a_pod_without_gpus_sees_none():
    found = container(gpus=None)
    assert found["resources"]["limits"] == {} and {"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"} in found["env"]


def test_capabilities_can_be_left_out():
    assert container()["securityContext"] == {"capabilities": {"add": ["IPC_LOCK", "SYS_NICE", "SYS_PTRACE"]}}
    assert "securityContext" not in container(capabilities=False)


def test_volumes():
    spec = template(shm="8Gi", mounts=["/old:/m", "/models:/m:ro"])["spec"]
    volumes = {volume.pop("name"): volume for volume in spec["volumes"]}
    seen = {
        one["mountPath"]: (volumes[one["name"]], one.get("readOnly")) for one in spec["containers"][0]["volumeMounts"]
    }
    assert seen == {
        "/orchestrator": ({"emptyDir": {}}, None),
        "/dev/shm": ({"emptyDir": {"medium": "Memory", "sizeLimit": "8Gi"}}, None),
        "/m": ({"hostPath": {"path": "/models", "type": "Directory"}}, True),
    }


def test_the_kubelet_finds_no_variable_to_expand_in_the_command():
    assert not [word for word in container()["command"] if "$(" in word.replace("$$", "")]


@pytest.mark.parametrize("topology", ["b200x16", "My_Cluster.v2", "a" * 27 + "-" + "b" * 35])
def test_a_pods_host_name_is_valid(topology):
    assert re.fullmatch(r"[a-z0-9][a-z0-9-]{0,61}[a-z0-9]", f"{job_name(topology, '0a1b2c3d', 999)}-255")
    assert job_name(topology, "0a1b2c3d", 0) != job_name(topology, "0a1b2c3d", 1)


def test_a_container_without_a_name_in_a_patch_is_ours():
    asked = []

    def run(args, stdin):
        asked.extend(args)
        return SimpleNamespace(status=0, stdout=stdin)

    patch = {"spec": {"containers": [{"workingDir": "/w"}, {"name": "sidecar"}]}}
    assert patched(SimpleNamespace(run=run), template(), patch) == template()
    assert "--local" in asked
    sent = json.loads(asked[-1].removeprefix("--patch="))
    assert [one["name"] for one in sent["spec"]["containers"]] == ["node", "sidecar"]


def test_a_patch_that_kubectl_refuses_is_bad_input():
    kubectl = SimpleNamespace(run=lambda *_: SimpleNamespace(status=1, stderr="error: no merge key: name\n"))
    with pytest.raises(InputError, match=r"provider.kubernetes.pod: .*no merge key: name\. Correct it"):
        patched(kubectl, template(), {"spec": {"volumes": [{}]}})
