"""What a container is given, for images and hosts that the lab lacks."""

import json
import os
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from types import SimpleNamespace

import pytest

from orchestrator.errors import BedError
from orchestrator.hosts.container import ContainerSpec, container_env, container_options, start_up
from orchestrator.hosts.docker_api import EngineRefusalError
from orchestrator.hosts.facts import gather
from orchestrator.hosts.folder import NodeFolder
from orchestrator.hosts.local import LocalShell
from orchestrator.providers.hosts.mounts import check_mounts
from tests.support.planning import cells

NVIDIAS = ["/opt/nvidia/nvidia_entrypoint.sh"]
NGC = ["_CUDA_COMPAT_PATH=/usr/local/cuda/compat", "ENV=/etc/shinit_v2", "BASH_ENV=/etc/bash.bashrc"]


@pytest.mark.parametrize(
    ("entrypoint", "env", "expected"),
    [
        (NVIDIAS, NGC, NVIDIAS),
        (["vllm", "serve"], NGC, ["bash", "-c", 'exec "$@"', "bash"]),
        (["vllm", "serve"], ["CUDA_VERSION=13.0.2"], []),
        ([*NVIDIAS, "vllm", "serve"], ["BASH_ENV="], []),
        (None, None, []),
    ],
)
def test_an_images_set_up_runs_but_never_its_server(entrypoint, env, expected):
    assert start_up({"Entrypoint": entrypoint, "Env": env}) == expected


def test_a_stranger_gets_neither_the_kernels_log_nor_roots_access():
    own = ContainerSpec("image", [], [], [], 1000, root_access=True)
    for spec, allowed in ((own, True), (replace(own, guarded=True), False)):
        assert ("SYSLOG" in container_options(spec, set(), cdi=False)["cap_add"]) == allowed
        assert bool(container_env(spec)["ORCHESTRATOR_ROOT_ACCESS"]) == allowed
    assert container_options(own, {"syslog"}, cdi=False)["cap_add"] == ["IPC_LOCK", "SYS_NICE", "SYS_PTRACE"]


@pytest.mark.parametrize(
    ("kind", "shared"),
    [("nfs", True), ("lustre", True), ("gpfs", True), ("ext2/ext3", False), ("xfs", False), ("overlayfs", False)],
)
def test_the_file_system_of_a_folder_that_is_not_made_yet(tmp_path, monkeypatch, kind, shared):
    (tmp_path / "stat").write_text(f'#!/bin/sh\n[ "$4" = "{tmp_path}/" ] && echo {kind}\n')
    (tmp_path / "stat").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    facts = gather(LocalShell(), "t", str(tmp_path / ".cache/orchestrator"))
    assert (facts.root_is_shared, set(facts.groups)) == (shared, {os.getgid(), *os.getgroups()})


def test_a_folder_on_a_local_disk_is_found_at_the_usual_place(tmp_path):
    root, disk = str(tmp_path / "nfs"), tmp_path / "disk"
    path = gather(LocalShell(), "t", root).clusters_folder("t") + "/0123abcd.a"
    folder = NodeFolder(LocalShell(), path, {"node": "a"})

    disk.symlink_to(tmp_path)
    with pytest.raises(BedError, match="is not a folder of this account"):
        folder.create(f"{disk}/home", f"{root}/hub", [], str(disk))
    disk.unlink()

    folder.create(f"{disk}/home", f"{root}/hub", [], str(disk))
    assert json.loads((disk / "0123abcd.a/node.json").read_text()) == {"node": "a"}
    assert disk.stat().st_mode & 0o777 == 0o700
    assert gather(LocalShell(), "t", root).records == {path: {"node": "a"}}
    disk.rename(tmp_path / "wiped")
    assert gather(LocalShell(), "t", root).stubs == (path,)


class SquashingEngine:
    """It answers as Docker does where root may not enter a home folder."""

    @contextmanager
    def api(self, what):
        yield SimpleNamespace(create_host_config=dict, create_container=self.create)

    def create(self, image, host_config, **_):
        source = host_config["mounts"][0]["Source"]
        said = f'invalid mount config for type "bind": stat {source}: permission denied'
        raise EngineRefusalError("", said if source.startswith("/home/a/") else f"No such image: {image}", 400)


@pytest.mark.parametrize(
    ("text", "closed"),
    [
        ("model: a/b", "/home/a/hub"),
        ("model: /home/a/m", "/home/a/m"),
        ("model: /srv/m\nmounts: ['~/data:/data']", "/home/a/data"),
        ("model: /srv/m", None),
    ],
)
def test_only_a_closed_folder_that_the_run_needs_stops_it(tmp_path, text, closed):
    (cell,) = cells(tmp_path, text, "version: 1\ntopology: h100x8-tp\n")
    facts = replace(gather(LocalShell(), "t", str(tmp_path)), home="/home/a", hub="/home/a/hub")
    with pytest.raises(BedError, match=f"may not reach {closed}\\. .*chmod o\\+x") if closed else nullcontext():
        check_mounts(cell.topology.head, SimpleNamespace(facts=facts, docker=SquashingEngine()), cell.topology, [cell])
