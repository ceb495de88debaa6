"""One cluster's Job: submit it, wait until all of its pods run, follow them, and delete it."""

import json
import math
import random
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress

from orchestrator import interrupt
from orchestrator.errors import BedError, LinkError, TakenAwayError
from orchestrator.hosts.fanout import fan_out
from orchestrator.hosts.runtime import Fate
from orchestrator.progress import Progress
from orchestrator.providers.kubernetes.kubectl import ROLE, Kubectl, Manifest, complaint
from orchestrator.providers.kubernetes.manifest import CLUSTER, CONTAINER, ROOT
from orchestrator.providers.kubernetes.pods import Pod, fate_of_vanished
from orchestrator.providers.scheduled.queue import FIRST_CONTACT, Queue, withdrawing

Maker = Callable[[int, bool], Manifest]
"""Given the number of earlier tries, and whether the pods may have capabilities, it returns the Job."""

_FRESH = 0.5
_RELEASE = 60.0
_EVENTS_EVERY = 2.0
_STARTING = 3600.0
"""The seconds in which a pod that has a node must pull its image and start."""
_PASSING = re.compile(r"(?i)QPS|time.?out|deadline|too ?many|unexpected EOF|connection reset|canceled|\b50[0234] ")
"""A pull that fails so is tried again by the kubelet, and gets `_PULL_AGAIN` seconds."""
_PULL_AGAIN = 300.0
_LONGEST_RETREAT = 300.0
_WITHOUT_CAPABILITIES = (
    "going on, although the namespace refuses SYS_PTRACE, IPC_LOCK and SYS_NICE, so stacks may be missing and RDMA may "
    "fail to register memory"
)


class Job:
    def __init__(self, kubectl: Kubectl, cluster: str, name: str = "", patched: bool = True) -> None:
        # Our own manifest needs no check of its fields, for which kubectl would fetch the server's schema.
        self._options = [] if patched else ["--validate=false"]
        self.kubectl, self.name = kubectl, name
        self.pods: dict[int, Pod] = {}
        """Each pod as it was last seen, by its index."""
        self._selector = f"--selector={CLUSTER}={cluster}"
        self._starting = not name
        self._present: set[str] = set()
        self._seen = -math.inf
        self._left: list[str] | None = None
        self._lock = threading.RLock()

    def __str__(self) -> str:
        return f"Job {self.name}"

    def note(self, pods: list[Pod]) -> None:
        """An index keeps its first pod. A cluster before Kubernetes 1.29 replaces one that fails, to no use."""
        self._seen, self._present = time.monotonic(), {pod.name for pod in pods}
        for pod in sorted(pods, key=lambda pod: pod.data["metadata"]["creationTimestamp"]):
            if pod.job == self.name and self.pods.get(pod.index, pod).name == pod.name:
                self.pods[pod.index] = pod

    def look(self, fresh: bool = False) -> None:
        with self._lock:
            if fresh or time.monotonic() - self._seen > _FRESH:
                self.note([Pod(data) for data in self.kubectl.get("pods", self._selector)])

    def entering(self, index: int) -> list[str]:
        """Return the words that run a command in a pod."""
        return [*self.kubectl.argv, "exec", "--stdin", self.pods[index].name, f"--container={CONTAINER}", "--"]

    def fate(self, index: int) -> Fate | None:
        self.look()
        if not (pod := self.pods.get(index)):
            return None if self._starting else Fate(f"the pod of {self} was evicted or deleted")
        if pod.name in self._present:
            return pod.fate
        return pod.fate or fate_of_vanished(pod.name, self._events(pod.name))

    def _events(self, name: str) -> list[Manifest]:
        with suppress(BedError):
            return self.kubectl.get("events", f"--field-selector=involvedObject.name={name}")
        return []

    @contextmanager
    def queued(self) -> Iterator[None]:
        with withdrawing(self.kubectl.shell, [*self.kubectl.argv, *self._deletion]):
            yield

    @property
    def _deletion(self) -> list[str]:
        # In the foreground, a Job would stay for as long as a pod's node is lost.
        return ["delete", "jobs", self._selector, "--cascade=background", "--wait=false"]

    def acquire(self, make: Maker, queue: Queue, partial_limit: float, progress: Progress) -> None:
        """Return once every pod runs. Pods are not scheduled together, so a Job that gets only some starts over."""
        tries, retreats, capabilities = 0, 0, True
        while True:
            manifest = make(tries, capabilities)
            warnings = self._submit(manifest)
            queue.what, tries = str(self), tries + 1
            try:
                if capabilities and "would violate PodSecurity" in warnings and "capabilities" in warnings:
                    self._pod_refusal(wait=5)
                reason = self._await_pods(manifest["spec"]["completions"], queue, partial_limit)
            except _RefusedError as error:
                if not (capabilities and "capabilit" in str(error).lower()):
                    raise
                capabilities = False
                self._withdraw()
                continue
            if reason is None:
                self._starting = False
                if not capabilities:
                    progress.say(_WITHOUT_CAPABILITIES)
                return
            self._withdraw()
            # Jitter parts two Jobs that each hold what the other needs.
            pause = min(partial_limit * 2**retreats, _LONGEST_RETREAT) * random.uniform(0.5, 1)
            progress.say(f"{self} had only some of its pods for {partial_limit:g} s, so it gives them back: {reason}")
            until, retreats = time.monotonic() + pause, retreats + 1
            while time.monotonic() < until:
                queue.pause(reason)

    def _submit(self, manifest: Manifest) -> str:
        with interrupt.shielded():  # Otherwise the Job could appear after clean-up has looked for it.
            self.name, self.pods = manifest["metadata"]["name"], {}
            return create(self.kubectl, manifest, *self._options)

    def _withdraw(self) -> None:
        self.kubectl.must(f"delete {self}", self._deletion)
        self.pods = {}

    def _pod_refusal(self, wait: float = 0) -> str | None:
        """A Job is accepted even if its pods are not. Raise for that, or return the quota that they wait for."""
        deadline = time.monotonic() + wait
        while True:
            for event in reversed(self._events(self.name)):
                said = str(event.get("message", "")).rstrip(".")
                if event.get("reason") == "SuccessfulCreate" and wait:
                    return None
                if event.get("reason") == "FailedCreate" and "exceeded quota" in said:
                    return said.rpartition("forbidden: ")[2]
                if event.get("reason") == "FailedCreate" and (
                    "forbidden" in said or "invalid" in said or "denied" in said
                ):
                    raise _RefusedError(f"{self}: its pods are refused: {said}. Change `pod`, `mounts` or `namespace`.")
            if time.monotonic() >= deadline:
                return None
            time.sleep(0.1)

    def _await_pods(self, count: int, queue: Queue, partial_limit: float) -> str | None:
        """Return None once all run, or why the rest have found no node while some have had one for too long."""
        partial_since, placed_since, told = math.inf, math.inf, ""
        asked = touched = time.monotonic()
        while True:
            try:
                self.look(fresh=True)
            except LinkError as error:
                queue.pause(str(error).rpartition(". ")[0])
                continue
            pods, now = list(self.pods.values()), time.monotonic()
            for pod in pods:
                self._check_start(pod, pulling_for=now - placed_since)
            if len(pods) == count and all(pod.runs for pod in pods):
                return None
            placed = sum(bool(pod.machine) for pod in pods)
            partial_since = min(partial_since, now) if 0 < placed < count else math.inf
            placed_since = min(placed_since, now) if placed == count else math.inf
            if now - asked > _EVENTS_EVERY:
                asked, told = now, self._news(pods, count)
            late = sorted((pod for pod in pods if pod.waiting), key=lambda pod: bool(pod.machine))
            reason = str(told or (late[0].waiting if late else "its pods are not created yet"))
            if now - partial_since > partial_limit:
                return reason
            if now - placed_since > _STARTING:
                raise BedError(f"{self}: its pods did not start within {_STARTING:g} s: {reason}. Check their nodes.")
            if now - touched > FIRST_CONTACT / 5:
                touched = now
                touches = [(*self.entering(pod.index), "touch", f"{ROOT}/waiting") for pod in pods if pod.runs]
                fan_out(touches, lambda argv: self.kubectl.shell.run(argv, timeout=10))
            queue.pause(reason, placed < count, self._await_ready if placed == count else time.sleep)

    def _await_ready(self, seconds: float) -> None:
        """Sleep, but wake once every pod is ready. One `kubectl` that waits costs less than many that look."""
        began = time.monotonic()
        limit = f"--timeout={math.ceil(max(seconds, _EVENTS_EVERY))}s"
        with suppress(LinkError):
            self.kubectl.run(["wait", "--for=condition=Ready", "pods", f"--selector=job-name={self.name}", limit])
        time.sleep(max(0, began + 0.05 - time.monotonic()))

    def _check_start(self, pod: Pod, pulling_for: float) -> None:
        if fate := self.fate(pod.index):
            raise TakenAwayError(f"{fate.text} before the cluster had started")
        if pod.hopeless and not (_PASSING.search(pod.hopeless) and pulling_for < _PULL_AGAIN):
            remedy = "Check the image's name and `registry`, and name any `imagePullSecrets` in `pod`"
            raise BedError(f"{self}: pod {pod.name} cannot start: {pod.hopeless}. {remedy}.")
        if pod.has_ended:
            remedy = "Its image needs `sh` and `sleep`" if pod.container.get("containerID") else "Run again"
            raise BedError(f"{self}: pod {pod.name} ended at once: {pod.last_words}. {remedy}.")

    def _news(self, pods: list[Pod], count: int) -> str:
        """Return what only events or the Job itself tell of a slow start. Raise for a start that cannot succeed."""
        if len(pods) < count:
            with suppress(LinkError):
                jobs = self.kubectl.get("jobs", f"--field-selector=metadata.name={self.name}")
                if not jobs:
                    raise TakenAwayError(f"{self} was deleted while it waited")
                if jobs[0]["spec"].get("suspend"):
                    return "it is suspended until its queue admits it"
            return self._pod_refusal() or ""
        starting = next((pod for pod in pods if pod.waiting and pod.machine), None)
        for event in self._events(starting.name) if starting else ():
            if event.get("reason") == "FailedMount" and "hostPath type check failed" in event["message"]:
                raise BedError(f"{self}: {event['message']}. Create it on every node, or correct `mounts`.")
            if event.get("type") == "Warning" and event.get("reason") != "FailedScheduling":
                return str(event["message"]).rstrip(".")
        return ""

    def release(self) -> list[str]:
        """Delete the Job, once for all nodes, and return the pods that are still there."""
        with self._lock:
            if self._left is None:
                self.kubectl.must(f"delete {self}", self._deletion)
                began = time.monotonic()
                while True:
                    pods = [Pod(data) for data in self.kubectl.get("pods", self._selector)]
                    if all(pod.is_cut_off for pod in pods) or time.monotonic() - began > _RELEASE:
                        break
                    time.sleep(min(1, 0.2 + (time.monotonic() - began) / 10))
                self._left = [
                    f"pod {pod.name}, which Kubernetes removes once {pod.machine or 'its node'} answers" for pod in pods
                ]
            return self._left


class _RefusedError(BedError):
    pass


def create(kubectl: Kubectl, manifest: Mapping[str, object], *options: str) -> str:
    """Create an object, and return the warnings."""
    done = kubectl.run(["create", "--filename=-", *options], json.dumps(manifest).encode())
    if done.status:
        remedy = f"Check `provider`, and that you have the rights of {ROLE}"
        raise BedError(f"kubectl: could not create the Job: {complaint(done)}. {remedy}.")
    return done.stderr
