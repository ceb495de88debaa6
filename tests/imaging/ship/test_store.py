"""Docker's two image stores, by what `docker info` and `docker save` give for each."""

import json
import os
import socket
import tarfile
from types import SimpleNamespace

import pytest

from orchestrator.imaging.ship import images, store
from orchestrator.imaging.ship.store import Store
from tests.imaging.ship.test_layers_and_routes import oci, sha, tar


@pytest.fixture
def program(tmp_path, monkeypatch):
    """Puts a script first on PATH."""
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    def write(name, script):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)

    return write


@pytest.mark.parametrize(
    ("containerd", "address", "system_runs", "config", "folder"),
    [
        (False, "system", True, "", "/data/docker"),
        (True, "system", True, "version = 3\nroot = '/raid/containerd'\n  root = '/a/plugins/own'", "/raid/containerd"),
        (True, "", True, 'root = "/raid/containerd"', "/raid/containerd"),
        (True, "system", True, "", "/var/lib/containerd"),
        (True, "/var/run/docker/containerd/containerd.sock", True, "", "/data/docker"),
        (True, "", False, "", "/data/docker"),
    ],
)
def test_the_folder_that_images_fill(
    pool, tmp_path_factory, monkeypatch, program, containerd, address, system_runs, config, folder
):
    system = str(tmp_path_factory.mktemp("c") / "sock")  # A socket's path must be short.
    address = address.replace("system", system)
    monkeypatch.setattr(store, "_SYSTEM_SOCKET", system)
    monkeypatch.setattr(store, "store_of", lambda _: Store(containerd, "/data/docker", address))
    program("containerd", f"cat <<'END'\n{config}\nEND")
    with socket.socket(socket.AF_UNIX) as listener:
        if system_runs:
            listener.bind(system)
        assert store.image_folder(SimpleNamespace(shell=pool.local)) == folder


@pytest.mark.parametrize(("containerd", "saves"), [(True, True), (True, False), (False, True)])
def test_compressed_layers_are_found_through_the_manifest(pool, tmp_path, monkeypatch, program, containerd, saves):
    blobs = [b"packed base", b"packed top"]
    manifest = json.dumps([{"Layers": [f"blobs/sha256/{sha(blob)[7:]}" for blob in blobs]}]).encode()
    (tmp_path / "saved").write_bytes(tar(oci(blobs) | {"manifest.json": manifest}, tarfile.PAX_FORMAT))
    program("docker", f"cat {tmp_path}/saved" if saves else "exit 1")
    monkeypatch.setattr(store, "store_of", lambda _: Store(containerd, "", ""))
    image = SimpleNamespace(id=sha(b"id"), layers=(sha(b"base"), sha(b"top")))
    expected = tuple(map(sha, blobs)) if containerd and saves else image.layers
    assert store.archived_layers(SimpleNamespace(shell=pool.local), image) == expected


@pytest.mark.parametrize(
    ("source", "target", "shared"), [(False, False, 1), (True, True, 1), (True, False, 1), (False, True, 0)]
)
def test_containerd_gets_whole_images_from_the_classic_store(monkeypatch, source, target, shared):
    def image(*layers):
        return SimpleNamespace(content=layers, layers=layers, size=0)

    monkeypatch.setattr(images, "store_of", lambda containerd: Store(containerd, "", ""))
    monkeypatch.setattr(images, "all_images", lambda _: [image("base")])
    monkeypatch.setattr(images, "history", lambda _, one: [(layer, 10) for layer in one.layers])
    need = images._survey(target, source, image("base", "top"), "name")
    assert (need.shared, need.size) == (shared, 20 - 10 * shared)
