"""A scheduler's lab as its administrator sees it: the faults, the strangers' jobs, and what is left of the run's."""

import json
import os
import signal
from abc import ABC, abstractmethod
from contextlib import suppress

from benchmarks.campaign.controller import Controller
from benchmarks.campaign.draw import Injection
from tests.lab import images, kubernetes, slurm
from tests.lab.commands import wait_until

_IDLE = "sleep 86399"


class Scheduler(ABC):
    lab: slurm.SlurmLab | kubernetes.KubernetesLab

    def __init__(self) -> None:
        self._strangers: set[str] = set()
        self.spoilt = ""
        """The node on which the fault itself may have ended the strangers."""

    def reset(self) -> None:
        self.admit(True)
        self.lab.reset()
        count = self._plant_strangers()
        wait_until(lambda: sum(line.endswith(f" {_IDLE}") for line in self._look()) == count, "the strangers to start")
        self._strangers, self.spoilt = self._look(), ""

    def differences(self) -> tuple[list[str], list[str]]:
        """Return what is left of the run, and what is gone of the strangers."""
        lines = self._look()
        gone = [line for line in self._strangers - lines if line.split()[0] != self.spoilt]
        return sorted(lines - self._strangers), sorted(gone)

    def heal(self) -> None:
        self.admit(True)
        for node in self.lab.machines.cut_nodes():
            self.lab.heal(node)

    @abstractmethod
    def admit(self, jobs: bool) -> None:
        """Let jobs start, or keep them in the queue."""

    @abstractmethod
    def strike(self, injection: Injection) -> bool:
        """Return whether the fault found a job to hit."""

    @abstractmethod
    def kill_helpers(self, controller: Controller) -> None:
        """Kill what the controller has started outside the job, so that nothing withdraws the job from the queue."""

    @abstractmethod
    def _plant_strangers(self) -> int:
        """Submit idle jobs for every node, and return their number."""

    @abstractmethod
    def _look(self) -> set[str]:
        """Return a line for each job, pod and process."""


class Slurm(Scheduler):
    lab: slurm.SlurmLab

    def __init__(self) -> None:
        super().__init__()
        self.lab = slurm.up()

    def _admin(self, *argv: str) -> list[str]:
        return self.lab.machines.run(argv).splitlines()

    def admit(self, jobs: bool) -> None:
        self._admin("scontrol", "update", "PartitionName=gpu", f"State={'UP' if jobs else 'DOWN'}")

    def strike(self, injection: Injection) -> bool:
        jobs = [line.split() for line in self._admin("squeue", "-h", "--states=PD,R", "--format=%j %i %N")]
        if not (ours := [fields[1:] for fields in jobs if fields[0].startswith("orchestrator-")]):
            return False
        job, *nodes = ours[0]
        nodes = self._admin("scontrol", "show", "hostnames", *nodes) if nodes else []
        if injection.fault == "cancel":
            self._admin("scancel", job)
        elif injection.fault.startswith("lose-"):
            self.spoilt = nodes[injection.fault == "lose-worker"]
            self.lab.cut(self.spoilt)
        else:  # Slurm acts on these only at its next check, by which time the run could be over.
            self.spoilt = nodes[0] if injection.fault == "preempt" else ""
            (self.lab.preempt if injection.fault == "preempt" else self.lab.expire)(job)
            wait_until(lambda: job not in self._admin("squeue", "-h", "--states=R", "--format=%i"), "Slurm to act")
        return True

    def kill_helpers(self, controller: Controller) -> None:
        """The account runs nothing else on the lab's login node. The newest go first, before their input closes."""
        pids = self.lab.machines.run(["ps", "-u", "alice", "-o", "pid=", "--sort=-pid"], "login").split()
        self.lab.machines.run(["kill", "-KILL", *pids], "login", check=False)

    def _plant_strangers(self) -> int:
        """Slurm itself guards bob's jobs against alice, so she has unrelated jobs too."""
        flags = ["--job-name=stranger", "--mem=64", "--no-requeue", "--output=/dev/null", f"--wrap=exec {_IDLE}"]
        for user in ("alice", "bob"):
            for node in self.lab.nodes:
                self.lab.run(["sbatch", f"--nodelist={node}", *flags], user)
        return 2 * len(self.lab.nodes)

    def _look(self) -> set[str]:
        jobs = self._admin("squeue", "-h", "--format=%N job %i %j %T")
        on_login = self.lab.machines.run(["ps", "-u", "alice", "-o", "pid=,args="], "login", check=False).splitlines()
        return {*jobs, *self.lab.processes("alice"), *self.lab.processes("bob"), *(f"login {one}" for one in on_login)}


class Kubernetes(Scheduler):
    lab: kubernetes.KubernetesLab

    def __init__(self) -> None:
        super().__init__()
        self.lab = kubernetes.up()
        self._admitting: bool | None = None
        os.environ["PATH"] = f"{self.lab.programs}:{os.environ['PATH']}"

    def admit(self, jobs: bool) -> None:
        if jobs != self._admitting:
            self.lab.kubectl("uncordon" if jobs else "cordon", *self.lab.nodes, admin=True)
        self._admitting = jobs

    def strike(self, injection: Injection) -> bool:
        nodes = {pod: node for pod, node in self.lab.pods().items() if pod.startswith("orchestrator-")}
        if len(pods := sorted(nodes)) < 2 and injection.phase != "queue":
            return False
        if injection.fault == "cancel":
            ours = "--selector=app.kubernetes.io/managed-by=orchestrator"
            return "deleted" in self.lab.kubectl("delete", "jobs", ours, "--wait=false")
        if injection.fault == "delete-pod":
            self.lab.kubectl("delete", "pod", pods[injection.host - 1], "--wait=false", admin=True)
        elif injection.fault == "evict":
            self.lab.evict(pods[injection.host - 1])
        elif injection.fault == "time-limit":
            patch = json.dumps({"spec": {"activeDeadlineSeconds": 1}})
            self.lab.kubectl("patch", "pods", *pods, f"--patch={patch}", admin=True)
        else:
            self.lab.cut(nodes[pods[injection.fault == "lose-worker"]])
        return True

    def kill_helpers(self, controller: Controller) -> None:
        for pid in controller.children():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def _plant_strangers(self) -> int:
        """They share the run's namespace, where its Role could delete them."""
        idle = {"name": "idle", "image": images.BASE, "imagePullPolicy": "Never", "command": _IDLE.split()}
        for node in self.lab.nodes:
            pod = {"nodeName": node, "restartPolicy": "Never", "containers": [idle]}
            job = {"metadata": {"name": f"stranger-{node}"}, "spec": {"template": {"spec": pod}}}
            manifest = json.dumps({"apiVersion": "batch/v1", "kind": "Job", **job})
            self.lab.kubectl("create", "--filename=-", admin=True, input=manifest)
        return len(self.lab.nodes)

    def _look(self) -> set[str]:
        return {*self.lab.jobs(), *self.lab.processes()}
