"""Brings the lab to the size asked for, and removes it. Everything that it makes in Docker carries its label."""

import contextlib
import json
from ipaddress import IPv4Network
from pathlib import Path

from tests.lab import engine, files, images
from tests.lab.commands import LabError, digest, docker, docker_environment, each, piped_to_docker, run, say
from tests.lab.folder import lab_folder, locked
from tests.lab.hosts import Host, Lab

MAX_HOSTS = 64

_LABEL = "orchestrator-lab"
# Reserved for documentation, so that no real host has these addresses. Only this one of the three such ranges is
# used: sandboxes give the others to their gateway and proxies, and a lab's route would hide those.
_SUBNETS = ("198.51.100.0/25", "198.51.100.128/25")
# What an engine inside a container needs, short of --privileged.
_NESTING = (
    *(f"--cap-add={name}" for name in ("SYS_ADMIN", "NET_ADMIN", "SYS_PTRACE", "IPC_LOCK", "SYS_NICE", "SYSLOG")),
    *(f"--security-opt={name}=unconfined" for name in ("seccomp", "apparmor", "systempaths")),
)


def up(hosts: int = 2, engines: bool = True) -> Lab:
    """Hosts that are already as asked are kept. Without `engines`, hosts run only sshd."""
    if not 1 <= hosts <= MAX_HOSTS:
        raise ValueError(f"the lab has 1 to {MAX_HOSTS} hosts, not {hosts}")
    if reason := engine.unavailable():
        raise LabError(reason)
    with locked(lab_folder()) as folder:
        engine.start(folder)
        version = images.build()
        subnet = _network(folder)
        addresses = {"bastion": str(subnet[10])} | {f"host{n}": str(subnet[10 + n]) for n in range(1, MAX_HOSTS + 1)}
        bastion, *members = (
            Host(name, address, str(subnet[1]), f"{_prefix(folder)}-{name}", engines and name != "bastion")
            for name, address in list(addresses.items())[: hosts + 1]
        )
        lab = Lab(folder, members, bastion)
        files.write(lab, addresses)
        _arrange(lab, version)
        return lab


def down(images: bool = False) -> None:
    """Removes the lab. Its images stay as a cache, unless `images` is set."""
    if not (images or lab_folder().exists() or engine.answers()):
        return
    with locked(lab_folder()) as folder:
        # A stopped engine still holds what the lab made in it.
        if images or (folder / "hosts").exists():
            engine.start(folder)
        if engine.answers():
            _remove_from_engine(folder, images)
        files.remove(folder)
        engine.stop(folder)
        with contextlib.suppress(OSError):
            folder.rmdir()


def is_up() -> bool:
    return engine.answers() and bool(_ours(lab_folder(), "ps"))


def containers() -> set[str]:
    """The ids of the lab's containers. They change when `up` is asked for other hosts."""
    return set(_ours(lab_folder(), "ps", "--all"))


def _prefix(folder: Path) -> str:
    return f"lab-{digest(str(folder))[:6]}"


def _label(folder: Path) -> str:
    return f"--label={_LABEL}={folder}"


def _ours(folder: Path, *listing: str, show: str = "{{.ID}}") -> list[str]:
    return docker(*listing, f"--filter=label={_LABEL}={folder}", "--format", show).splitlines()


def _network(folder: Path) -> IPv4Network:
    name = _prefix(folder)
    if _ours(folder, "network", "ls"):
        return IPv4Network(docker("network", "inspect", "-f", "{{(index .IPAM.Config 0).Subnet}}", name).strip())
    routes = [route["dst"] for route in json.loads(run(["ip", "-json", "-4", "route"]))]
    taken = [IPv4Network(route, strict=False) for route in routes if route != "default"]
    for subnet in map(IPv4Network, _SUBNETS):
        if not any(subnet.overlaps(other) for other in taken):
            docker("network", "create", "--internal", _label(folder), "--subnet", subnet, "--gateway", subnet[1], name)
            return subnet
    raise LabError(f"This machine already has routes to {', '.join(_SUBNETS)}. Take another lab down first.")


def _arrange(lab: Lab, version: str) -> None:
    """Removes the containers that are not wanted as they are, then makes and starts the rest."""
    store = f"{_prefix(lab.folder)}-{version}"
    everyone = [lab.bastion, *lab.hosts]
    options = {host.container: _options(lab, host, store) for host in everyone}
    public_key = lab.key.with_suffix(".pub").read_text()
    wanted = {name: digest(version, public_key, words) for name, words in options.items()}
    listing = _ours(lab.folder, "ps", "--all", show=f'{{{{.Names}}}}|{{{{.Label "{_LABEL}.settings"}}}}')
    present = dict(line.split("|") for line in listing)
    unwanted = [name for name, settings in present.items() if wanted.get(name) != settings]
    each(_remove_container, unwanted)
    volumes = _ours(lab.folder, "volume", "ls", show="{{.Name}}")
    if stale := [name for name in volumes if name != store]:
        docker("volume", "rm", *stale)
    if any(host.engine for host in lab.hosts):
        _seed(lab.folder, store, exists=store in volumes)

    def start(host: Host) -> None:
        name = host.container
        if present.get(name) != wanted[name]:
            docker("create", f"--name={name}", f"--label={_LABEL}.settings={wanted[name]}", *options[name])
        host.start()

    each(start, everyone)


def _options(lab: Lab, host: Host, store: str) -> list[str]:
    return [
        *("--pull=never", _label(lab.folder), *_NESTING, "--tmpfs=/run:exec,mode=755", "--shm-size=4g"),
        *(f"--hostname={host.name}", f"--network={_prefix(lab.folder)}", f"--ip={host.address}"),
        f"--volume={files.host_folder(lab, host)}:/etc/lab:ro",
        f"--volume={lab.folder / 'fake_engine'}:{files.FAKE_ENGINE}:ro",
        *([f"--volume={store}:/store"] if host.engine else []),
        *(images.HOST, "engine" if host.engine else "sshd"),
    ]


def _seed(folder: Path, store: str, exists: bool) -> None:
    """Loads the images once, into the volume where every host's engine keeps its data."""
    done = folder / "hosts" / store
    if exists and done.exists():
        return
    say("loading the images for the hosts' engines")
    docker("volume", "create", _label(folder), store)
    options = ("--rm", "-i", "--pull=never", "--network=none", _label(folder), *_NESTING, f"--volume={store}:/store")
    save = ["docker", "save", images.BASE, images.RAY]
    piped_to_docker(save, "run", *options, images.HOST, "seed", env=docker_environment())
    done.touch()


def _remove_container(name: str) -> None:
    # A frozen process cannot die.
    docker("unpause", name, check=False)
    docker("rm", "--force", "--volumes", name)


def _remove_from_engine(folder: Path, with_images: bool) -> None:
    each(_remove_container, _ours(folder, "ps", "--all"))
    for kind in ("volume", "network"):
        if names := _ours(folder, kind, "ls", show="{{.Name}}"):
            docker(kind, "rm", *names)
    if with_images:
        images.remove()
