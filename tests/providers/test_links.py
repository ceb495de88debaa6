"""A container must find every file of a model whose links lead out of its folder, and nothing else of the host."""

import os
import posixpath
from pathlib import Path

import pytest
from huggingface_hub.utils._shared_blobs import publish_blob_to_shared_store

from orchestrator.hosts.local import LocalShell
from orchestrator.providers.links import link_mounts
from orchestrator.spec.topology import Mount

REPO = "hub/models--org--model"
SNAPSHOT = f"{REPO}/snapshots/c0ffee"


def link(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(text)


@pytest.fixture
def top(tmp_path):
    """The cache as huggingface_hub leaves it: the weights are in a store that all repositories share."""
    (tmp_path / REPO / "blobs").mkdir(parents=True)
    for name, text in (("config.json", "{}"), ("model.safetensors", "weights")):
        (tmp_path / REPO / "blobs" / f"of-{name}").write_text(text)
        link(tmp_path / SNAPSHOT / name, f"../../blobs/of-{name}")
    blob = str(tmp_path / REPO / "blobs/of-model.safetensors")
    assert publish_blob_to_shared_store(blob_path=blob, xet_hash="ab" * 32, cache_dir=tmp_path / "hub", expected_size=7)
    link(tmp_path / "models/by name", tmp_path / SNAPSHOT)
    link(tmp_path / "other-hub/models--org--model", tmp_path / REPO)
    return tmp_path


def read_inside(mounts, path):
    """Read a file as the kernel would in a container that has these mounts alone."""
    here, parts = "/", path.split("/")
    while parts:
        here = posixpath.normpath(posixpath.join(here, parts.pop(0)))
        covering = [one for one in mounts if Path(here).is_relative_to(one.target)]
        mount = max(covering, key=lambda one: len(one.target), default=None)
        real = mount and Path(mount.source).resolve() / Path(here).relative_to(mount.target)
        if real and real.is_symlink():
            text = os.readlink(real)
            here, parts = "/" if text.startswith("/") else posixpath.dirname(here), text.split("/") + parts
    return real.read_text() if real and real.exists() else None


CASES = {  # The source and the target of the mount, the model as we look at it, and as the engine does.
    "a snapshot": (REPO, "{}/" + REPO, "{}/" + REPO, "{}/" + SNAPSHOT),
    "a link to a snapshot": ("models/by name", "/srv/models/m", "/srv/models/m", "/srv/models/m"),
    "such a link under the user's mount": ("models", "/data", "/data/by name", "/data/by name"),
    "a cache whose repository is on another disk": (
        "other-hub",
        "/orchestrator/models",
        "/orchestrator/models/models--org--model",
        "/orchestrator/models/models--org--model/snapshots/c0ffee",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_weights_are_there(top, case):
    source, *paths = CASES[case]
    target, model, served = (path.format(top) for path in paths)
    mounts = [Mount(source=str(top / source), target=target)]
    assert read_inside(mounts, f"{served}/model.safetensors") is None

    added = link_mounts(LocalShell(), [model], mounts)
    assert read_inside(mounts + added, f"{served}/model.safetensors") == "weights"
    assert read_inside(mounts + added, f"{served}/config.json") == "{}"
    assert all(mount.read_only for mount in added)


def test_a_whole_cache_needs_no_more_mounts(top):
    mounts = [Mount(source=str(top / "hub"), target="/cache")]
    assert link_mounts(LocalShell(), ["/cache/models--org--model", "/cache/absent", "/in/the/image"], mounts) == []


def test_other_links_bring_nothing_of_the_host(top):
    others = {
        "root": "/",
        "above": "..",
        "loop": "loop",
        "dangling": "/absent",
        "accounts": "/etc/passwd",
        "shell": "/bin/sh",
        "env/bin/python": top / REPO / "blobs/of-config.json",
        ".git/objects": top / "hub",
    }
    for name, text in others.items():
        link(top / "models/plain" / name, text)
    path = str(top / "models/plain")
    assert link_mounts(LocalShell(), [path], [Mount(source=path, target=path)]) == []
