"""A topology: where and how the model is spread."""

import ipaddress
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, PrivateAttr, model_validator

from orchestrator.errors import InputError
from orchestrator.spec.checks import CheckName
from orchestrator.spec.image import Image, ImageName
from orchestrator.spec.locate import locate
from orchestrator.spec.model import LocalPath, Model, check_version, in_file_order, validate
from orchestrator.spec.provider import Provider
from orchestrator.spec.scalars import Env, Lower, Name, OneOrMany, Text, destination, matching
from orchestrator.spec.yamlfile import Document, read_document

Launcher = Annotated[Literal["ray", "native"], Lower]
MAX_NODES = 256
_dotted = matching(r"[1-9][0-9]?\.[0-9]", "is not MAJOR.MINOR. Write it like 9.0 or 12.8")


def _address(text: str) -> str:
    try:
        return str(ipaddress.IPv4Address(text))
    except ValueError:
        raise ValueError(f"`{text}` is not an IPv4 address. Give the node's address on the fabric") from None


def _subnet(text: str) -> str:
    try:
        return str(ipaddress.IPv4Network(text, strict=False))
    except ValueError:
        raise ValueError(f"`{text}` is not an IPv4 subnet. Write it like 192.0.2.0/24") from None


def _gpu_choice(value: Any) -> Any:
    """Read a count, a list of indexes, or indexes as text: `0,1` or `4-7`."""
    if isinstance(value, int) or re.fullmatch(r"[0-9]{1,3}", str(value)):
        return int(value)
    indexes: list[int] = []
    for item in value if isinstance(value, list | tuple) else str(value).split(","):
        if not (found := re.fullmatch(r" *([0-9]{1,3})(?:-([0-9]{1,3}))? *", str(item))):
            raise ValueError(f"`{item}` is not a GPU index. Write a count, or a list such as [0, 1]")
        indexes += range(int(found[1]), int(found[2] or found[1]) + 1)
    if not indexes or len(set(indexes)) < len(indexes):
        raise ValueError("the list is empty or repeats a GPU. Name each GPU once")
    return tuple(indexes)


class Mount(Model):
    """A folder of the host that containers see: `PATH`, `HOST:CONTAINER` or `HOST:CONTAINER:ro`."""

    source: Text
    target: Text
    read_only: bool = False

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        if not isinstance(data, str):
            return data
        parts = data.split(":")
        mode = parts.pop() if len(parts) > 1 and parts[-1] in ("ro", "rw") else "rw"
        if len(parts) > 2:
            raise ValueError(f"`{data}` has too many parts. Write HOST:CONTAINER or HOST:CONTAINER:ro")
        return {"source": parts[0], "target": parts[-1], "read_only": mode == "ro"}

    @model_validator(mode="after")
    def _absolute(self) -> Self:
        if not (self.source.startswith(("/", "~/")) and self.target.startswith("/")):
            raise ValueError(f"{self.source}:{self.target} is relative. Write absolute paths, or ~/ on the host's side")
        return self


class Node(Model):
    ssh: Annotated[str, AfterValidator(destination)] | None = None
    address: Annotated[str, AfterValidator(_address)] | None = None
    env: Env = Field(default_factory=dict)
    gpus: Annotated[int | tuple[int, ...], BeforeValidator(_gpu_choice)] | None = None
    mounts: Annotated[tuple[Mount, ...], OneOrMany] = ()

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        return {} if data is None else {"ssh": data} if isinstance(data, str) else data


def _platform(text: str) -> str:
    cpu = text.lower().removeprefix("linux/")
    if cpu not in ("amd64", "x86_64", "x86-64", "arm64", "aarch64"):
        raise ValueError(f"`{text}` is not a platform with CUDA. Write linux/amd64 or linux/arm64")
    return "linux/arm64" if cpu in ("arm64", "aarch64") else "linux/amd64"


def _archs(value: Any) -> Any:
    """Read CUDA archs from a list, or from text as in torch_cuda_arch_list."""
    items = value if isinstance(value, list | tuple) else [value]
    archs = [arch for item in items for arch in re.findall(r"[^\s;,]+", str(item))]
    for arch in archs:
        if not re.fullmatch(r"([1-9][0-9]?\.[0-9]|9\.0a|[1-9][0-9]\.[0-9][af])(\+PTX)?", arch):
            raise ValueError(f"`{arch}` is not a CUDA arch. Write it like 8.9, 9.0a, 12.0f or 8.0+PTX")
    return tuple(dict.fromkeys(archs))


class Gpus(Model):
    model: Annotated[Text, AfterValidator(lambda name: name.upper().removeprefix("NVIDIA ").strip())]
    per_node: Annotated[int, Field(gt=0, le=128)] = 1
    # These override the GPU table's row. `capability` is enough to declare a GPU that it lacks.
    capability: Annotated[str, AfterValidator(_dotted)] | None = None
    platform: Annotated[str, AfterValidator(_platform)] | None = None
    min_cuda: Annotated[str, AfterValidator(lambda text: _dotted(f"{text}.0" if text.isdigit() else text))] | None = (
        None
    )
    min_driver: PositiveInt | None = None
    archs: Annotated[tuple[str, ...], BeforeValidator(_archs)] = ()


class Parallelism(Model):
    tp: PositiveInt = 1
    pp: PositiveInt = 1
    dp: PositiveInt = 1
    dcp: PositiveInt = 1
    expert_parallel: bool = False


class SshOptions(Model):
    config: LocalPath | None = None
    key: LocalPath | None = None
    known_hosts: LocalPath | None = None
    accept_new_host_keys: bool = False


def counted_nodes(value: Any) -> Any:
    """Read a count as the nodes `node-0`, `node-1` and so on."""
    if isinstance(value, int | str) and re.fullmatch(r"[0-9]+", str(value)):
        if len(str(value)) > 4 or int(value) > MAX_NODES:
            raise ValueError(f"{value} is over the limit of {MAX_NODES}. Lower it")
        return {f"node-{number}": Node() for number in range(int(value))}
    return value


@dataclass(frozen=True)
class TopologySource:
    """The file that a topology was read from. It has no part in whether two topologies are equal."""

    path: Path = field(default=Path(), compare=False)
    data: dict[str, Any] = field(default_factory=dict, compare=False)


class Topology(Model):
    name: Name
    description: str = ""
    nodes: Annotated[dict[Name, Node], BeforeValidator(counted_nodes)]
    # Without a provider the key is not dumped, so that it has no part in the keys of stored runs.
    provider: Provider | None = Field(default=None, exclude_if=lambda provider: not provider)
    gpus: Gpus | None = None
    fabric: Annotated[Literal["tcp", "roce", "infiniband"], Lower] = "tcp"
    subnet: Annotated[str, AfterValidator(_subnet)] | None = None
    runtime: Annotated[Literal["docker", "process"], Lower] = "docker"
    launcher: Launcher = "ray"
    parallelism: Parallelism = Field(default_factory=Parallelism)
    image: Image | None = None
    base_image: ImageName | None = None
    """An image with Python, on which the CPU image is built."""
    registry: ImageName | None = None
    """Where built images are pushed, for the other nodes to pull."""
    waive: Annotated[tuple[CheckName, ...], OneOrMany] = ()
    env: Env = Field(default_factory=dict)
    mounts: Annotated[tuple[Mount, ...], OneOrMany] = ()
    guarded: bool = False
    """For a stranger's code: nodes get no secret that the playbook does not name, and no lasting folder to write."""
    root_access: bool = False
    """Whether a container's processes may read and write every file, as root may. What they create stays yours."""
    ssh: SshOptions = Field(default_factory=SshOptions)
    _source: TopologySource = PrivateAttr(default_factory=TopologySource)

    @property
    def source(self) -> TopologySource:
        return self._source

    @property
    def head(self) -> str:
        return next(iter(self.nodes))

    @property
    def allocated(self) -> bool:
        """Whether a scheduler chooses the hosts, which are then unknown until the nodes start."""
        return self.provider is not None

    @property
    def isolated(self) -> bool:
        """Whether each node is a container of an image, and sees only the folders that are mounted."""
        return self.provider.has_containers if self.provider else self.runtime == "docker"

    @property
    def on_docker(self) -> bool:
        """Whether the hosts' Docker engines run the nodes, and give each its GPUs by the host's indexes."""
        return self.isolated and not self.allocated

    @property
    def is_local(self) -> bool:
        return not self.allocated and not any(node.ssh for node in self.nodes.values())

    @property
    def logins(self) -> list[str]:
        """The ssh destinations."""
        through = self.provider.slurm.login if self.provider and self.provider.slurm else None
        return [ssh for ssh in (through, *(node.ssh for node in self.nodes.values())) if ssh]

    @property
    def all_mounts(self) -> list[Mount]:
        return [*self.mounts, *(mount for node in self.nodes.values() for mount in node.mounts)]

    def tunnel_command(self, host: str, port: int) -> str | None:
        """Return an OpenSSH command that brings a port of the head to this machine, if SSH leads there."""
        if not (destination := self.nodes[self.head].ssh):
            return None
        options = [
            *(["-F", self.ssh.config] if self.ssh.config else []),
            *(["-i", self.ssh.key] if self.ssh.key else []),
        ]
        if re.search(r"[^:]:\d+$", destination) and not destination.startswith("ssh://"):
            destination = f"ssh://{destination}"
        return shlex.join(["ssh", *options, "-N", "-L", f"{port}:{host}:{port}", destination])

    def neighbours(self, node: str) -> list[str]:
        """Return the nodes on the same host as `node`, itself included."""
        if self.allocated:
            return [node]
        return [name for name, other in self.nodes.items() if other.ssh == self.nodes[node].ssh]

    def gpu_indexes(self, node: str) -> tuple[int, ...]:
        """Return the node's GPUs. Nodes on one host that give only a count take the lowest free indexes in turn."""
        if self.gpus is None:
            return ()
        choices = {name: self.nodes[name].gpus for name in self.neighbours(node)}
        taken = {index for choice in choices.values() if isinstance(choice, tuple) for index in choice}
        for name, choice in choices.items():
            if not isinstance(choice, tuple):
                count = self.gpus.per_node if choice is None else choice
                choice = tuple(index for index in range(len(taken) + count) if index not in taken)[:count]
                taken.update(choice)
            if name == node:
                return choice
        raise KeyError(node)


@dataclass(frozen=True)
class TopologyFile:
    topology: Topology
    document: Document


def load_topology(argument: str, hosts: Sequence[str] = (), folder: Path = Path(), place: str = "") -> TopologyFile:
    """Read a topology. `hosts` replaces its ssh destinations, in order."""
    document = read_document(locate(argument, "topologies", folder, place))
    if "nodes" not in document.data and document.data.keys() & {"topology", "model", "bench", "serve"}:
        raise InputError(f"{document.place()}: this is a playbook, where a topology is needed. Name its topology.")
    problems = document.duplicates + check_version(document)
    stem = re.sub(r"[^A-Za-z0-9_.-]+", "-", document.path.stem).strip("-_.")[:63] or "cluster"
    data = {key: value for key, value in document.data.items() if key != "version"}
    data["name"] = data.get("name") or stem
    try:
        topology = validate(Topology, data, document.path.parent, lambda key: document.place(*key), ["version"])
    except InputError as error:
        raise InputError(in_file_order(problems + error.problems)) from None
    problems += _provider_problems(topology, document)
    if topology.provider:
        topology = with_provider(topology, topology.provider)
    elif topology.runtime == "process" and topology.image and topology.image.from_:
        topology = topology.model_copy(update={"image": None})  # A default for containers says nothing here.
    if hosts:
        topology = _with_hosts(topology, hosts)
    if problems := problems + _node_problems(topology, document):
        raise InputError(in_file_order(problems))
    topology._source = TopologySource(document.path.resolve(), document.data)
    return TopologyFile(topology, document)


def with_provider(topology: Topology, provider: Provider) -> Topology:
    """Return the topology on this scheduler, whose settings decide the runtime."""
    runtime = "docker" if provider.has_containers else "process"
    return topology.model_copy(update={"provider": provider, "runtime": runtime})


def _provider_problems(topology: Topology, document: Document) -> list[str]:
    if not (provider := topology.provider):
        if isinstance(document.data["nodes"], dict):
            return []
        return [f"{document.place('nodes')}: a count of nodes needs a scheduler. Add `provider`, or name each node."]
    problems = [
        f"{document.place('nodes', name, key)}: {provider.name} gives every node alike, so {name} cannot have its own "
        f"`{key}`. Remove it, and write `nodes: {len(topology.nodes)}`."
        for name, node in topology.nodes.items()
        for key in sorted(node.model_fields_set - {"env"})
    ]
    if "runtime" in topology.model_fields_set and (topology.runtime == "docker") != provider.has_containers:
        fact = (
            "has containers only with `container: apptainer` or `pyxis`" if provider.slurm else "always runs an image"
        )
        problems.append(f"{document.place('runtime')}: {provider.name} {fact}. Remove `runtime`.")
    if provider.kubernetes:
        problems += [
            f"{document.place('mounts')}: {mount.source} starts at a home folder, which a pod's node does not have. "
            "Write an absolute path."
            for mount in topology.mounts
            if mount.source.startswith("~")
        ]
    return problems


def _with_hosts(topology: Topology, hosts: Sequence[str]) -> Topology:
    if topology.provider:
        raise InputError(f"--hosts: {topology.provider.name} chooses the hosts of {topology.name}. Remove the option.")
    if len(hosts) != len(topology.nodes):
        raise InputError(
            f"--hosts: {len(hosts)} given, but {topology.name} has {len(topology.nodes)} nodes. "
            f"Give one destination for each of: {', '.join(topology.nodes)}."
        )
    try:
        nodes = {
            name: node.model_copy(update={"ssh": destination(host)})
            for (name, node), host in zip(topology.nodes.items(), hosts, strict=True)
        }
    except ValueError as error:
        raise InputError(f"--hosts: {error}.") from None
    return topology.model_copy(update={"nodes": nodes})


def _node_problems(topology: Topology, document: Document) -> list[str]:
    if not topology.nodes:
        return [f"{document.place('nodes')}: there is no node. Add one, such as `head: {{}}` for this machine."]
    problems = []
    owners: dict[object, str] = {}
    for name, node in topology.nodes.items():
        if node.gpus is not None and topology.gpus is None:
            problems.append(
                f"{document.place('nodes', name, 'gpus')}: {name} lists GPUs, but the topology names no GPU model. "
                "Add `gpus: {model: ...}`."
            )
        if node.address and (first := owners.setdefault(node.address, name)) != name:
            problems.append(
                f"{document.place('nodes', name, 'address')}: {name} has the address of {first}. Give each its own."
            )
        for index in topology.gpu_indexes(name):
            if (first := owners.setdefault((topology.neighbours(name)[0], index), name)) != name:
                problems.append(
                    f"{document.place('nodes', name, 'gpus')}: {name} and {first} both take GPU {index} of one host. "
                    "Give each its own GPUs."
                )
    return problems
