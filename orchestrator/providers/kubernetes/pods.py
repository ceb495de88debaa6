"""What a pod's status says."""

import time
from dataclasses import dataclass
from datetime import datetime

from orchestrator.hosts.runtime import Fate
from orchestrator.providers.kubernetes.kubectl import Manifest
from orchestrator.providers.kubernetes.manifest import CONTAINER

_HOPELESS = ("ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "CreateContainerConfigError")
_DISRUPTIONS = {
    "EvictionByEvictionAPI": "was evicted",
    "PreemptionByScheduler": "was preempted",
    "Preempted": "was preempted",
    "DeletionByTaintManager": "lost its node",
    "TaintManagerEviction": "lost its node",
    "DeletionByPodGC": "lost its node",
    "NodeLost": "lost its node",
    "Evicted": "was evicted",
    "TerminationByKubelet": "was evicted",
    "DeadlineExceeded": "reached its time limit",
}


@dataclass(frozen=True)
class Pod:
    data: Manifest

    @property
    def name(self) -> str:
        return str(self.data["metadata"]["name"])

    @property
    def job(self) -> str:
        return str(self.data["metadata"]["labels"].get("job-name"))

    @property
    def index(self) -> int:
        return int(self.data["metadata"]["annotations"]["batch.kubernetes.io/job-completion-index"])

    @property
    def machine(self) -> str | None:
        return self.data["spec"].get("nodeName") or None

    @property
    def status(self) -> Manifest:
        return self.data.get("status") or {}

    @property
    def container(self) -> Manifest:
        return next((one for one in self.status.get("containerStatuses", ()) if one["name"] == CONTAINER), {})

    def _condition(self, kind: str) -> Manifest:
        return next((one for one in self.status.get("conditions", ()) if one["type"] == kind), {})

    @property
    def runs(self) -> bool:
        return "running" in self.container.get("state", {}) and "podIP" in self.status

    @property
    def has_ended(self) -> bool:
        return self.status.get("phase") in ("Succeeded", "Failed") or "terminated" in self.container.get("state", {})

    @property
    def is_cut_off(self) -> bool:
        """Its kubelet last found it ready, and the control plane has overruled that."""
        ready, containers = self._condition("Ready"), self._condition("ContainersReady")
        return ready.get("status") == "False" and containers.get("status") == "True" and not ready.get("reason")

    @property
    def waiting(self) -> str | None:
        """Why it has not started."""
        if self.runs or self.has_ended or "deletionTimestamp" in self.data["metadata"]:
            return None
        if not self.machine:
            scheduled = self._condition("PodScheduled")
            return (
                str(scheduled.get("message") or scheduled.get("reason") or "not scheduled yet")
                .partition(" preemption:")[0]
                .rstrip(".")
            )
        return str(self.container.get("state", {}).get("waiting", {}).get("reason") or "ContainerCreating")

    @property
    def hopeless(self) -> str | None:
        """Why it will never start."""
        for one in (*self.status.get("initContainerStatuses", ()), *self.status.get("containerStatuses", ())):
            if (waiting := one.get("state", {}).get("waiting", {})).get("reason") in _HOPELESS:
                return f"{waiting['reason']}: {waiting.get('message', '')}".rstrip(". ")
        return None

    @property
    def last_words(self) -> str:
        ended = self.container.get("state", {}).get("terminated", {})
        parts = (
            self.status.get("message"),
            ended.get("message"),
            "exitCode" in ended and f"status {ended['exitCode']}",
        )
        return ", ".join(str(part).strip().rstrip(".") for part in parts if part)

    @property
    def seconds_left(self) -> float | None:
        limit, began = self.data["spec"].get("activeDeadlineSeconds"), self.status.get("startTime")
        return datetime.fromisoformat(began).timestamp() + limit - time.time() if limit and began else None

    @property
    def fate(self) -> Fate | None:
        disruption = self._condition("DisruptionTarget")
        causes = [self.status, *([disruption] if disruption.get("status") == "True" else [])]
        if cause := next((one for one in causes if one.get("reason") in _DISRUPTIONS), None):
            detail = (
                f" ({cause['message'].strip().rstrip('.')})" if cause is self.status and cause.get("message") else ""
            )
            return Fate(f"pod {self.name} {_DISRUPTIONS[cause['reason']]}{detail}")
        if "deletionTimestamp" in self.data["metadata"]:
            return Fate(f"pod {self.name} was deleted")
        if self.is_cut_off:
            return Fate(f"pod {self.name} lost its node {self.machine}")
        # The kubelet ends a pod for its deadline before it says so.
        if (left := self.seconds_left) is not None and left <= 0:
            return Fate(f"pod {self.name} reached its time limit")
        if self.container.get("state", {}).get("terminated", {}).get("reason") == "OOMKilled":
            return Fate(f"pod {self.name} ran out of memory", out_of_memory=True)
        return None


def fate_of_vanished(name: str, events: list[Manifest]) -> Fate:
    reasons = [event.get("reason") for event in events]
    return Fate(
        f"pod {name} " + next((_DISRUPTIONS[one] for one in reasons if one in _DISRUPTIONS), "was evicted or deleted")
    )
