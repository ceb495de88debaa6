"""The arguments for Apptainer, pyxis and enroot, as Apptainer 1.4, pyxis 0.24 and enroot 4 define them."""

import csv

import pytest

from orchestrator.errors import InputError
from orchestrator.providers.slurm.containers import apptainer, pyxis
from orchestrator.providers.slurm.convert import conversion, enroot_name
from orchestrator.spec.topology import Mount

MOUNTS = [Mount(source="/shared/node", target="/node"), Mount(source="/models", target="/m", read_only=True)]


def test_apptainer():
    entry = apptainer("/images/a", MOUNTS, gpus=True, guarded=False)
    assert entry.first == [
        *["apptainer", "--silent", "exec", "--cleanenv", "--no-mount=home,cwd", "--pwd=/", "--nv"],
        *["--mount=type=bind,src=/shared/node,dst=/node", "--mount=type=bind,src=/models,dst=/m,ro", "/images/a"],
    ]
    assert entry.later == entry.first and not entry.clean_up


def test_a_guarded_apptainer_has_its_own_processes_and_none_of_the_sites_mounts():
    entry = apptainer("/images/a", [], gpus=False, guarded=True)
    (hidden,) = [word.partition("=")[2].split(",") for word in entry.first if word.startswith("--no-mount=")]
    assert {"home", "cwd", "tmp", "hostfs", "bind-paths"} <= set(hidden)
    assert "--mount=type=bind,src=/etc/hosts,dst=/etc/hosts,ro" in entry.first
    assert "--pid" in entry.first and "--nv" not in entry.first


@pytest.mark.parametrize("path", ["/a,b", "/a:b", '/a"b', "/a b", "/a,ro"])
def test_apptainer_reads_a_mount_as_csv(path):
    word = apptainer("/images/a", [Mount(source=path, target="/m")], False, False).first[-2]
    assert list(csv.reader([word.removeprefix("--mount=")])) == [["type=bind", f"src={path}", "dst=/m"]]


def test_pyxis():
    entry = pyxis("/images/a", MOUNTS, gpus=True, name="job")
    assert {
        "--container-image=/images/a",
        "--container-name=job",
        "--container-mounts=/shared/node:/node,/models:/m:ro",
        "--no-container-mount-home",
        "--no-container-entrypoint",
    } <= set(entry.first)
    assert entry.later == ["--container-name=job:exec"]
    assert entry.clean_up[-1] == "job" and "enroot remove --force" in entry.clean_up[2]


@pytest.mark.parametrize(
    ("gpus", "variables"),
    [
        (True, ["NVIDIA_VISIBLE_DEVICES=all", "'NVIDIA_DRIVER_CAPABILITIES=compute,utility'"]),
        (False, ["NVIDIA_VISIBLE_DEVICES=void"]),
    ],
)
def test_pyxis_gets_the_variables_of_enroots_gpu_hook_over_the_images(gpus, variables):
    options = dict(word.partition("=")[::2] for word in pyxis("/images/a", MOUNTS, gpus, "job").first)
    assert "ALL" not in options["--export"].split(",")
    for variable in variables:
        assert variable in options["--export"]
        assert variable.strip("'").partition("=")[0] in options["--container-env"].split(",")


@pytest.mark.parametrize("rdma", [True, False])
def test_pyxis_asks_enroot_for_the_rdma_devices_of_a_fabric(rdma):
    assert ("MELLANOX_VISIBLE_DEVICES=all" in " ".join(pyxis("/images/a", MOUNTS, True, "job", rdma).first)) == rdma


@pytest.mark.parametrize("mount", [{"source": "/a,b", "target": "/m"}, {"source": "/a", "target": "/m:ro"}])
def test_pyxis_refuses_a_path_that_it_would_split(mount):
    with pytest.raises(InputError, match=r"mounts: pyxis cannot mount .*\. Use a link"):
        pyxis("/images/a", [Mount(**mount)], False, "job")


@pytest.mark.parametrize(
    ("reference", "uri"),
    [
        ("python:3.12", "python:3.12"),
        ("vllm/vllm-openai:v0.33.0", "vllm/vllm-openai:v0.33.0"),
        ("nvcr.io/nvidia/vllm:25.09-py3", "nvcr.io#nvidia/vllm:25.09-py3"),
        ("docker.io/vllm/vllm-openai:v0.33.0", "vllm/vllm-openai:v0.33.0"),
        ("registry:5000/a", "registry:5000#a"),
        ("localhost/a:1", "localhost#a:1"),
        ("registry.invalid/a@sha256:0f", "registry.invalid#a@sha256:0f"),
    ],
)
def test_enroots_name_for_an_image(reference, uri):
    assert enroot_name(reference) == f"docker://{uri}"


@pytest.mark.parametrize(
    ("arguments", "command"),
    [
        (("pyxis", "a/b:1", None, False), "enroot import --output image docker://a/b:1"),
        (("pyxis", "a/b:1", "linux/arm64", False), "enroot import --arch=aarch64 --output image docker://a/b:1"),
        (("apptainer", "r.io/b", None, False), "apptainer build --disable-cache image docker://r.io/b"),
        (("apptainer", "b", "linux/arm64", False), "apptainer build --disable-cache --arch=arm64 image docker://b"),
        (
            ("apptainer", None, None, True),
            "apptainer build --disable-cache --sandbox --fix-perms image docker-archive:archive.tar",
        ),
    ],
)
def test_conversions(arguments, command):
    assert conversion(*arguments) == command.split()
