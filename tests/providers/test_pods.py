"""What a pod's status says of its start and its end."""

from datetime import UTC, datetime, timedelta

import pytest

from orchestrator.providers.kubernetes.pods import Pod, fate_of_vanished

LONG_AGO = "2020-01-01T00:00:00Z"
DELETED = {"deletionTimestamp": LONG_AGO}
RUNNING = {"running": {"startedAt": LONG_AGO}}
KILLED = {"terminated": {"exitCode": 137, "reason": "Error"}}
OUT_OF_MEMORY = {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}


def pod(state=RUNNING, conditions=(), metadata=None, spec=None, **status):
    containers = [{"name": "sidecar", "state": RUNNING}, {"name": "node", "state": state}] if state else []
    known = {"phase": "Running", "podIP": "203.0.113.2", "containerStatuses": containers, "conditions": conditions}
    return Pod(
        {
            "metadata": {"name": "p", **(metadata or {})},
            "spec": {"nodeName": "n1", **(spec or {})},
            "status": known | status,
        }
    )


def condition(kind, status, reason=None, **more):
    return {"type": kind, "status": str(status), **({"reason": reason} if reason else {}), **more}


def disrupted(reason, status=True):
    return [condition("DisruptionTarget", status, reason)]


def waiting(reason, **more):
    return {"waiting": {"reason": reason, **more}}


@pytest.mark.parametrize(
    ("found", "fate"),
    [
        (pod(conditions=[condition("Ready", True), condition("ContainersReady", True)]), None),
        (pod(KILLED, phase="Failed"), None),
        (pod(conditions=disrupted("PreemptionByScheduler", False)), None),
        (
            pod(conditions=[condition("Ready", False, "ReadinessGatesNotReady"), condition("ContainersReady", True)]),
            None,
        ),
        (pod(conditions=[condition("Ready", False), condition("ContainersReady", True)]), "lost its node n1"),
        (pod(metadata=DELETED), "was deleted"),
        (pod(conditions=disrupted("EvictionByEvictionAPI"), metadata=DELETED), "was evicted"),
        (pod(conditions=disrupted("PreemptionByScheduler"), metadata=DELETED), "was preempted"),
        (pod(conditions=disrupted("DeletionByTaintManager"), metadata=DELETED), "lost its node"),
        (pod(KILLED, disrupted("TerminationByKubelet"), phase="Failed", reason="Terminated"), "was evicted"),
        (
            pod(OUT_OF_MEMORY, phase="Failed", reason="Evicted", message="The node was low on resource: memory. "),
            "was evicted (The node was low on resource: memory)",
        ),
        (pod(KILLED, phase="Failed", reason="DeadlineExceeded"), "reached its time limit"),
        (pod(KILLED, spec={"activeDeadlineSeconds": 60}, startTime=LONG_AGO), "reached its time limit"),
        (pod(OUT_OF_MEMORY, phase="Failed"), "ran out of memory"),
    ],
)
def test_fates(found, fate):
    assert (found.fate and found.fate.text) == (fate and f"pod p {fate}")
    assert bool(found.fate and found.fate.out_of_memory) == (fate == "ran out of memory")


@pytest.mark.parametrize(
    ("reasons", "fate"),
    [
        (["Scheduled", "Preempted", "Killing"], "was preempted"),
        (["NodeNotReady", "TaintManagerEviction"], "lost its node"),
        (["Started", "Killing"], "was evicted or deleted"),
        ([], "was evicted or deleted"),
    ],
)
def test_the_events_of_a_pod_that_has_vanished(reasons, fate):
    assert fate_of_vanished("p", [{"reason": reason} for reason in reasons]).text == f"pod p {fate}"


NO_GPU = "0/2 nodes are available: 2 Insufficient nvidia.com/gpu"
UNSCHEDULABLE = condition("PodScheduled", False, "Unschedulable", message=f"{NO_GPU}. preemption: 0/2 are available.")


@pytest.mark.parametrize(
    ("found", "why"),
    [
        (pod(None, spec={"nodeName": ""}, phase="Pending"), "not scheduled yet"),
        (pod(None, [UNSCHEDULABLE], spec={"nodeName": ""}, phase="Pending"), NO_GPU),
        (pod(None, [condition("PodScheduled", False, "SchedulingGated")], spec={"nodeName": ""}), "SchedulingGated"),
        (pod(None, phase="Pending"), "ContainerCreating"),
        (pod(waiting("ErrImagePull"), phase="Pending"), "ErrImagePull"),
        (pod(None, metadata=DELETED, phase="Pending"), None),
        (pod(), None),
        (pod(KILLED), None),
    ],
)
def test_why_a_pod_waits(found, why):
    assert (found.waiting, found.hopeless) == (why, None)


def test_a_start_that_cannot_succeed():
    assert pod(waiting("InvalidImageName", message="No such format.")).hopeless == "InvalidImageName: No such format"
    first = [{"name": "init", "state": waiting("CreateContainerConfigError", message="no secret")}]
    assert pod(waiting("PodInitializing"), initContainerStatuses=first).hopeless.endswith("no secret")


def test_a_pod_has_ended_with_our_container_though_a_sidecar_runs():
    found = pod({"terminated": {"exitCode": 128, "reason": "StartError", "message": "no sh in $PATH."}})
    assert (found.runs, found.has_ended, found.last_words) == (False, True, "no sh in $PATH, status 128")


def test_the_time_left():
    began = (datetime.now(UTC) - timedelta(hours=1)).strftime("%Y-%m-%dT%H:%M:%SZ")
    assert pod(spec={"activeDeadlineSeconds": 7200}, startTime=began).seconds_left == pytest.approx(3600, abs=60)
    assert pod(startTime=began).seconds_left is None
