"""The Kubernetes lab is what other tests take it for."""

import pytest

from tests.lab import images, kubernetes
from tests.support.user import eventually

pytestmark = pytest.mark.kubernetes


@pytest.mark.parametrize("right", ["get nodes", "create pods", "delete pods", "get secrets", "list jobs -n default"])
def test_the_user_has_no_more_than_the_shipped_role(session_kubernetes_lab, right):
    assert session_kubernetes_lab.kubectl("auth", "can-i", *right.split(), check=False).strip() == "no"


def test_a_job_runs_under_baseline_and_an_eviction_ends_it(kubernetes_lab):
    lab, namespace = kubernetes_lab, f"--namespace={kubernetes.BASELINE}"
    wait = "trap exit TERM; sleep 300 & wait"
    lab.kubectl(namespace, "create", "job", "one", f"--image={images.FAKE_ENGINE}", "--", "sh", "-c", wait)
    lab.kubectl(namespace, "wait", "job/one", "--for=jsonpath={.status.ready}=1", "--timeout=90s")
    (pod,) = lab.pods(kubernetes.BASELINE)
    assert "__main__.py" in lab.kubectl(namespace, "exec", pod, "--", "ls", "/opt/fake_engine")
    assert any(process.endswith(" sleep 300") for process in lab.processes())
    lab.evict(pod, kubernetes.BASELINE)
    eventually(lambda: pod not in lab.pods(kubernetes.BASELINE))
