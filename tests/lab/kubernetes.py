"""Real Kubernetes on this machine: two nodes, a registry, and a user who has only the Role that we ship."""

import contextlib
import json
import secrets
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from orchestrator import paths
from tests.lab import engine, files, images, namespaces, programs
from tests.lab.commands import LabError, digest, docker, each, run, say, wait_until
from tests.lab.folder import locked
from tests.lab.namespaces import Machines

NAMESPACE = "lab"
BASELINE = "baseline"
"""A namespace that enforces the Pod Security level of that name, which refuses our capabilities and hostPath."""
SHARED = "/opt/shared"
"""Where both nodes have the lab's `shared` folder."""

_PACKAGES = {
    "containerd": "containerd",
    "ctr": "containerd",
    "openssl": "openssl",
    "runc": "runc",
    "/usr/lib/cni/bridge": "containernetworking-plugins",
}
_CONDA_PACKAGES = ("kubernetes-server=1.34.3", "kubernetes-client=1.34.3", "etcd")
_PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl", "kubelet")


@dataclass(frozen=True)
class KubernetesLab:
    machines: Machines

    @property
    def nodes(self) -> tuple[str, ...]:
        return self.machines.nodes

    @property
    def topology(self) -> Path:
        return self.machines.folder / "lab.yaml"

    @property
    def baseline_topology(self) -> Path:
        """The same in the namespace BASELINE, with the fake engine in the image instead of a mount."""
        return self.machines.folder / "baseline" / "lab.yaml"

    @property
    def kubeconfig(self) -> Path:
        return self.machines.folder / "alice.kubeconfig"

    @property
    def admin_kubeconfig(self) -> Path:
        return self.machines.folder / "admin.kubeconfig"

    @property
    def registry(self) -> str:
        """The registry's address, which is the same for this machine's Docker and for the nodes."""
        return (self.machines.folder / "registry-address").read_text()

    @property
    def shared(self) -> Path:
        return self.machines.folder / "shared"

    @property
    def programs(self) -> Path:
        """A folder that holds a kubectl of the server's version."""
        return self.machines.folder / "programs"

    def kubectl(self, *arguments: object, admin: bool = False, **options: Any) -> str:
        """Return kubectl's output. The options are `check`, `timeout` and those of `subprocess.run`."""
        config = self.admin_kubeconfig if admin else self.kubeconfig
        flags = [f"--kubeconfig={config}", f"--cache-dir={self.machines.folder / 'kubectl-cache'}"]
        return run([self.programs / "kubectl", *flags, *arguments], **options)

    def jobs(self) -> list[str]:
        """Return the Jobs and pods of all namespaces, ended ones too, as `job.batch/NAME` and `pod/NAME`."""
        return self.kubectl("get", "jobs,pods", "--all-namespaces", "--output=name", admin=True).split()

    def pods(self, namespace: str = NAMESPACE) -> dict[str, str]:
        """Return the node of each pod, which is empty until the pod is scheduled."""
        found = json.loads(self.kubectl("get", "pods", f"--namespace={namespace}", "--output=json"))["items"]
        return {pod["metadata"]["name"]: pod["spec"].get("nodeName", "") for pod in found}

    def processes(self) -> list[str]:
        """Return the live processes of all pods, each as `NODE PID COMMAND`."""

        def on(node: str) -> list[str]:
            listing = self.machines.run(["ps", "-eww", "-o", "pid=,stat=,cgroup:4000=,args="], node)
            rows = (line.split(None, 3) for line in listing.splitlines())
            in_pods = ((pid, argv) for pid, state, groups, argv in rows if "/kubepods/" in groups and state[0] != "Z")
            return [f"{node} {pid} {argv}" for pid, argv in in_pods if argv != "pause"]

        return [process for found in each(on, self.nodes) for process in found]

    def cut(self, node: str) -> None:
        """Take the node's link down. Its pods go on."""
        self.machines.link(node, "down")

    def heal(self, node: str) -> None:
        """Bring the link up, and return once the node takes pods again."""
        self.machines.link(node, "up")

        def in_service() -> bool:
            found = json.loads(self.kubectl("get", "node", node, "--output=json", admin=True))
            if found["spec"].get("unschedulable"):
                self.kubectl("uncordon", node, admin=True)
            ready = any(one["type"] == "Ready" and one["status"] == "True" for one in found["status"]["conditions"])
            return ready and not found["spec"].get("taints")

        wait_until(in_service, f"{node} to take pods")

    def evict(self, pod: str, namespace: str = NAMESPACE) -> None:
        """Evict the pod as `kubectl drain` does."""
        eviction = json.dumps({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}})
        address = f"/api/v1/namespaces/{namespace}/pods/{pod}/eviction"
        self.kubectl("create", f"--raw={address}", "--filename=-", admin=True, input=eviction)

    def reset(self) -> None:
        """Heal every node, and remove all Jobs, pods and events. Images and the shared folder stay."""
        each(self.heal, self.nodes)

        def empty() -> bool:
            flags = ["--all", "--all-namespaces", "--wait=false", "--grace-period=1", "--ignore-not-found"]
            if left := self.jobs():
                self.kubectl("delete", "jobs,pods", *flags, admin=True)
            return not left

        wait_until(lambda: empty() and not self.processes(), "the pods to end")
        for namespace in (NAMESPACE, BASELINE):
            self.kubectl("delete", f"--raw=/api/v1/namespaces/{namespace}/events", admin=True)


def unavailable() -> str:
    """Return why the lab cannot run on this machine, or an empty string."""
    return namespaces.unavailable("Kubernetes", _PACKAGES) or engine.unavailable()


def is_up() -> bool:
    return _machines().is_up()


def up() -> KubernetesLab:
    """Start the lab and this machine's Docker engine, unless they are up."""
    if reason := unavailable():
        raise LabError(reason)
    lab = KubernetesLab(machines := _machines())
    with machines.locked():
        if machines.is_up():
            _hold_engine(machines)
            machines.copy_fake_engine()
        else:
            _start(lab)
    if not shutil.which("kubectl"):
        say(f"the topology needs kubectl, which is not on PATH. Run: export PATH=$PATH:{lab.programs}")
    return lab


def down() -> None:
    lab = KubernetesLab(machines := _machines())
    if not machines.folder.exists():
        return
    if engine.answers():
        with contextlib.suppress(FileNotFoundError):
            names = docker("images", "--format={{.Repository}}:{{.Tag}}").split()
            if pushed := [name for name in names if name.startswith(f"{lab.registry}/")]:
                docker("rmi", *pushed, check=False)
        docker("rm", "--force", _holder(machines), check=False)
    machines.remove()
    with locked(machines.folder.parent) as folder:
        if not (folder / "hosts").exists():
            engine.stop(folder)
        with contextlib.suppress(OSError):
            folder.rmdir()


def _machines() -> Machines:
    return Machines.of("kubernetes", nodes=2)


def _programs() -> list[Path]:
    folder = programs.from_conda_forge("kubernetes", *_CONDA_PACKAGES)
    return [*(folder / name for name in _PROGRAMS), programs.registry()]


def _holder(machines: Machines) -> str:
    return f"lab-{digest(str(machines.folder))[:6]}-kubernetes"


def _hold_engine(machines: Machines) -> None:
    """Start Docker with an idle container in it, since no lab stops an engine that runs a container."""
    with locked(machines.folder.parent) as folder:
        engine.start(folder)
        if not docker("ps", "--quiet", f"--filter=name={_holder(machines)}"):
            images.build()
            options = ("--detach", "--rm", "--pull=never", "--network=none", "--stop-signal=KILL")
            docker("rm", "--force", _holder(machines), check=False)
            docker("run", *options, f"--name={_holder(machines)}", images.BASE, "sleep", "infinity")


def _start(lab: KubernetesLab) -> None:
    machines = lab.machines
    machines.prepare()
    needed, _ = each(lambda job: job(), [_programs, lambda: _hold_engine(machines)])
    lab.shared.mkdir()
    lab.shared.chmod(0o1777)
    shutil.copy(paths.shipped("topologies") / "kubernetes" / "role.yaml", machines.folder)
    images.build_for_pods(machines.folder / "fake_engine")
    for_pods = (images.BASE, images.RAY, images.FAKE_ENGINE)
    docker("save", "--output", machines.folder / "images.tar", images.PAUSE, *for_pods, timeout=600)
    with namespaces.listener() as api, namespaces.listener() as registry:
        (machines.folder / "registry-address").write_text(f"127.0.0.1:{namespaces.port_of(registry)}")
        _write_credentials(lab, namespaces.port_of(api))
        _write_topology(lab, lab.topology, NAMESPACE, images.RAY, mounts=[files.FAKE_ENGINE])
        _write_topology(lab, lab.baseline_topology, BASELINE, images.FAKE_ENGINE)
        machines.start({6443: api, 5000: registry}, needed, REGISTRY=lab.registry, IMAGES=" ".join(for_pods))


def _write_credentials(lab: KubernetesLab, port: int) -> None:
    folder, admin, alice = lab.machines.folder, secrets.token_hex(16), secrets.token_hex(16)
    (folder / "tokens.csv").write_text(f"{admin},admin,1,system:masters\n{alice},alice,2\n")
    for path, server, token in (
        (lab.kubeconfig, f"127.0.0.1:{port}", alice),
        (lab.admin_kubeconfig, f"127.0.0.1:{port}", admin),
        (folder / "inside.kubeconfig", "login:6443", admin),
    ):
        # The certificate's path is relative to the file, so it holds inside the lab and outside.
        trust = {"certificate-authority": "pki/apiserver.crt", "tls-server-name": "kubernetes"}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "lab", "cluster": {"server": f"https://{server}", **trust}}],
            "users": [{"name": "user", "user": {"token": token}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "user", "namespace": NAMESPACE}}],
            "current-context": "lab",
        }
        path.write_text(yaml.safe_dump(config, sort_keys=False))


def _write_topology(lab: KubernetesLab, path: Path, namespace: str, image: str, **more: object) -> None:
    topology = {
        "version": 1,
        "nodes": 2,
        "provider": {"kubernetes": {"kubeconfig": str(lab.kubeconfig), "namespace": namespace}},
        "launcher": "ray",
        "image": {"from": image},
        "base_image": images.BASE,
        "registry": f"{lab.registry}/lab",
        **more,
    }
    path.parent.mkdir(exist_ok=True)
    path.write_text(yaml.safe_dump(topology, sort_keys=False, default_flow_style=None))
