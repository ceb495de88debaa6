"""The files in the lab's folder: keys, SSH settings, topologies, and what the hosts mount."""

import os
import shutil
from pathlib import Path

import yaml

from tests.lab import images
from tests.lab.commands import run
from tests.lab.hosts import Host, Lab

FAKE_ENGINE = "/opt/fake_engine"

_NAMES = ("fake_engine", "hosts", "id_ed25519", "id_ed25519.pub", "jump", "known_hosts", "lab.yaml", "ssh_config")


def write(lab: Lab, addresses: dict[str, str]) -> None:
    """`addresses` has every host that the lab could grow to, so that running hosts need no update."""
    authorized = public_key(lab.key)
    names = "127.0.0.1 localhost\n::1 localhost\n" + "".join(f"{ip} {name}\n" for name, ip in addresses.items())
    known = []
    for host in (lab.bastion, *lab.hosts):
        folder = host_folder(lab, host)
        known.append(f"{host.address},{host.name} {public_key(folder / 'host_key')}")
        _put(folder / "authorized_keys", authorized)
        _put(folder / "hosts", names)
    _put(lab.known_hosts, "".join(known))
    _put(lab.ssh_config, _ssh_config(lab))
    _put(lab.topology, _topology(lab, {host.name: host.alias for host in lab.hosts}))
    _put(lab.jump_topology, _topology(lab, {host.name: host.jump_alias for host in lab.hosts}))
    copy_fake_engine(lab.folder / "fake_engine")


def host_folder(lab: Lab, host: Host) -> Path:
    return lab.folder / "hosts" / host.name


def remove(folder: Path) -> None:
    """Only what `write` made: the folder may be one that the user chose."""
    for path in (folder / name for name in _NAMES):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def public_key(path: Path) -> str:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "lab", "-f", path])
    return path.with_suffix(".pub").read_text()


def _put(path: Path, text: str) -> None:
    """Never shows a reader half a file."""
    if not path.exists() or path.read_text() != text:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{path.name}.new")
        draft.write_text(text)
        draft.chmod(0o644)
        os.replace(draft, path)


def _ssh_config(lab: Lab) -> str:
    blocks = [f"Host {lab.bastion.alias}\n    HostName {lab.bastion.address}\n"]
    for host in lab.hosts:
        blocks.append(f"Host {host.alias}\n    HostName {host.address}\n")
        blocks.append(f"Host {host.jump_alias}\n    HostName {host.address}\n    ProxyJump {lab.bastion.alias}\n")
    shared = f"""Host *
    User alice
    IdentityFile "{lab.key}"
    IdentitiesOnly yes
    UserKnownHostsFile "{lab.known_hosts}"
"""
    return "\n".join([*blocks, shared])


def _topology(lab: Lab, destinations: dict[str, str]) -> str:
    data = {
        "version": 1,
        "nodes": {name: {"ssh": destination} for name, destination in destinations.items()},
        "ssh": {"config": str(lab.ssh_config)},
        "image": {"from": images.RAY},
        "base_image": images.BASE,
        "runtime": "docker",
        "launcher": "ray",
        "mounts": [FAKE_ENGINE],
    }
    return yaml.safe_dump(data, sort_keys=False, default_flow_style=None)


def copy_fake_engine(target: Path) -> None:
    """In place, since running hosts have the folder mounted."""
    source = Path(__file__).parents[1] / "support" / "fake_engine"
    wanted = {target / path.relative_to(source): path.read_text() for path in source.rglob("*.py")}
    for path, text in wanted.items():
        _put(path, text)
        path.parent.chmod(0o755)
    for path in set(target.rglob("*.py")) - wanted.keys():
        path.unlink()
