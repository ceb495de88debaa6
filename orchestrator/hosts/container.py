"""The docker runtime: a node is a container whose first process is the supervisor."""

import json
import re
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, cast

from docker.types import DeviceRequest, LogConfig, Ulimit
from docker.types import Mount as DockerMount

from orchestrator.errors import BedError
from orchestrator.hosts.docker_api import DockerClient, EngineRefusalError
from orchestrator.hosts.folder import NodeFolder
from orchestrator.hosts.pool import Host
from orchestrator.hosts.runtime import NODE_FOLDER, Fate, HostRuntime
from orchestrator.hosts.shell import Command, Sink
from orchestrator.node.identity import GROUPS, ROOT_ACCESS
from orchestrator.node.protocol import NodeRecord
from orchestrator.spec.topology import Mount

_LABEL = "orchestrator."
# Private, so that it goes with the container. Only what is written takes memory.
_SHARED_MEMORY = 64 << 30
_REMOVAL_TIMEOUT = 60.0
_NO_IMAGE = "sha256:" + "0" * 64
_CLOSED = re.compile(r"(?i)\bstat .*permission denied|mount source path.*permission denied")
_NO_CAPABILITY = r"\bcaps\b|capabilit(y|ies)(?!: \[)"
CLOSED_REMEDY = (
    "It acts as root, who is a stranger on NFS with root squash. Let others pass through the folders on the way, "
    "with `chmod o+x`, or use a local disk."
)

# What a host may refuse, how the refusal reads, and what it costs.
_OPTIONAL = {
    "memlock": (r"rlimit|ulimit", "unlimited memlock, so RDMA may fail to register memory"),
    "syslog": (_NO_CAPABILITY, "SYSLOG, so the kernel's Xid lines will be missing"),
    "capabilities": (_NO_CAPABILITY, "SYS_PTRACE, IPC_LOCK or SYS_NICE, so stacks may be missing"),
}


@dataclass(frozen=True)
class ContainerSpec:
    image: str
    mounts: Sequence[Mount]
    gpus: Sequence[str]
    devices: Sequence[str]
    uid: int
    groups: Sequence[int] = ()
    root_access: bool = False
    guarded: bool = False


def container_options(spec: ContainerSpec, refused: set[str], cdi: bool) -> dict[str, Any]:
    """The SDK's host configuration. Never privileged."""
    requests = []
    if spec.gpus and cdi:
        requests = [DeviceRequest(driver="cdi", device_ids=[f"nvidia.com/gpu={gpu}" for gpu in spec.gpus])]
    elif spec.gpus:
        requests = [DeviceRequest(device_ids=list(spec.gpus), capabilities=[["gpu"]])]
    capabilities = [] if "capabilities" in refused else ["IPC_LOCK", "SYS_NICE", "SYS_PTRACE"]
    if "syslog" not in refused and not spec.guarded:  # A stranger's code could trace the supervisor, which holds it.
        capabilities.append("SYSLOG")
    return {
        "network_mode": "host",
        "auto_remove": True,  # A supervisor whose lease ran out leaves no container behind.
        "shm_size": _SHARED_MEMORY,
        "cap_add": capabilities,
        "ulimits": [] if "memlock" in refused else [Ulimit(name="memlock", soft=-1, hard=-1)],
        "device_requests": requests,
        "devices": [f"{device}:{device}:rwm" for device in spec.devices],
        # Unlike a volume bind, this fails on a missing source instead of creating it as root.
        "mounts": [DockerMount(one.target, one.source, type="bind", read_only=one.read_only) for one in spec.mounts],
        "log_config": LogConfig(type="none"),
    }


def container_env(spec: ContainerSpec) -> dict[str, str]:
    """The groups go this way, since rootless Docker would refuse `--group-add` for one that it has not mapped."""
    env = {GROUPS: " ".join(map(str, spec.groups)), ROOT_ACCESS: "1" * (spec.root_access and not spec.guarded)}
    return env | ({} if spec.gpus else {"NVIDIA_VISIBLE_DEVICES": "void"})


def start_up(config: Mapping[str, list[str] | None]) -> list[str]:
    """Return the command that runs an image's own set-up and then its arguments.

    NVIDIA's images turn on CUDA's forward compatibility and add library paths that way. Any other entrypoint may be
    the server itself, so only what a shell would have read is kept of it.
    """
    entrypoint = config.get("Entrypoint") or []
    if len(entrypoint) == 1 and entrypoint[0].endswith("/nvidia_entrypoint.sh"):
        return entrypoint
    if any(re.match("BASH_ENV=.", variable) for variable in config.get("Env") or []):
        return ["bash", "-c", 'exec "$@"', "bash"]
    return []


def is_closed(engine: DockerClient, path: str) -> bool:
    """Whether the engine may not reach a path. It looks at a container's mounts before it misses its image."""
    try:
        with engine.api(f"look at {path}") as api:
            mounts = [DockerMount("/probe", path, type="bind")]
            api.create_container(_NO_IMAGE, host_config=api.create_host_config(mounts=mounts), use_config_proxy=False)
    except EngineRefusalError as error:
        return bool(_CLOSED.search(error.explanation))
    return False


class ContainerRuntime(HostRuntime):
    def __init__(self, host: Host, folder: NodeFolder) -> None:
        super().__init__(host, folder)
        self.engine = host.docker
        self.name = "orchestrator-{topology}-{node}-{cluster}".format_map(folder.record)

    @property
    def inside(self) -> str:
        return NODE_FOLDER

    def execute(self, argv: list[str], on_stderr: Sink | None = None) -> Command:
        return self.host.shell.open(["docker", "exec", "--interactive", self.name, *argv], on_stderr)

    def start(self, spec: ContainerSpec, say: Callable[[str], None]) -> None:
        refused: set[str] = set()
        cdi = False
        node = self.folder.record["node"]
        while True:
            try:
                self._run(spec, container_options(spec, refused, cdi))
                break
            except EngineRefusalError as error:
                self.remove(0)
                optional = [
                    key
                    for key, (sign, _) in _OPTIONAL.items()
                    if key not in refused and re.search(sign, error.explanation)
                ]
                if spec.gpus and re.search(r"device driver|CDI|GPU vendor", error.explanation):
                    if cdi:
                        raise BedError(
                            f"{node}: Docker offers no GPU, by device request or by CDI: {error.explanation}. "
                            "Install the NVIDIA Container Toolkit."
                        ) from None
                    cdi = True
                elif optional:
                    refused.add(optional[0])
                elif "bind source path does not exist" in error.explanation:
                    raise BedError(
                        f"{node}: {error.explanation}. Create it on the host, or correct `mounts`."
                    ) from None
                elif _CLOSED.search(error.explanation):
                    raise BedError(f"{node}: {error.explanation}. {CLOSED_REMEDY}") from None
                else:
                    raise
        for key in sorted(refused):
            say(f"{node}: going on, although the host refuses {_OPTIONAL[key][1]}")

    def _run(self, spec: ContainerSpec, options: dict[str, Any]) -> None:
        labels = {key: json.dumps(value) if key == "origin" else str(value) for key, value in self.folder.label.items()}
        labels |= {"uid": str(spec.uid), "folder": self.folder.path}
        with self.engine.api("start the container") as api:
            config = api.inspect_image(spec.image).get("Config") or {}  # type: ignore[no-untyped-call]
            api.create_container(
                spec.image,
                name=self.name,
                entrypoint=["sh", "-c", f'exec "$@" >>{NODE_FOLDER}/supervisor.log 2>&1', "sh"],
                command=[*start_up(config), *self.program("supervise", write_bytecode=False)],
                user="0",  # The supervisor turns into the owner of its folder, keeping its capabilities.
                labels={_LABEL + key: value for key, value in labels.items()},
                environment=container_env(spec),
                healthcheck={"test": ["NONE"]},
                host_config=api.create_host_config(**options),
                use_config_proxy=False,
            )
            api.start(self.name)

    def fate(self, since: float, gone: bool) -> Fate | None:
        """The container is gone by then, but the engine remembers its events."""
        # Both ends are cut to whole seconds, so the end must lie in the future.
        argv = ["docker", "events", f"--since={since + 2:.0f}s", "--until=-1s", "--filter=event=oom"]
        if gone and self.folder.shell.run([*argv, f"--filter=container={self.name}"], timeout=10).stdout.strip():
            return Fate("the container ran out of memory", out_of_memory=True)
        return None

    def remove(self, grace: float) -> list[str]:
        deadline = time.monotonic() + _REMOVAL_TIMEOUT
        while True:
            with suppress(EngineRefusalError), self.engine.api("remove the container") as api:
                api.remove_container(self.name, force=True, v=True)  # Refused if it is gone, or going.
            with self.engine.api("list containers") as api:
                left = api.containers(all=True, filters={"name": f"^/?{re.escape(self.name)}$"})
            if not left or time.monotonic() > deadline:
                return [f"container {self.name} ({one['State']})" for one in left]
            time.sleep(0.02)


def labelled(engine: DockerClient, uid: int) -> dict[str, NodeRecord]:
    """Records of this account's containers, by folder. The labels stand in for a folder that was deleted."""
    with engine.api("list containers") as api:
        found = api.containers(all=True, filters={"label": [f"{_LABEL}uid={uid}"]})
    records = [
        {key.removeprefix(_LABEL): value for key, value in one["Labels"].items() if key.startswith(_LABEL)}
        for one in found
    ]
    for record in records:
        if "origin" in record:
            record["origin"] = json.loads(record["origin"])
    return {
        record["folder"]: cast(NodeRecord, {"kind": "up", "python": "python3", **record, "runtime": "docker"})
        for record in records
    }
