import re
import tomllib
from pathlib import Path
from typing import Any

import pytest

from orchestrator import paths
from orchestrator.errors import InputError
from orchestrator.imaging.recipe import cpu_version, make_recipe
from orchestrator.imaging.requirement import parse_requirement
from orchestrator.imaging.wheels import Wheel

IMAGES = paths.shipped("images")


def pins(path: Path) -> set[str]:
    return set(re.findall(r"^[\w.-]+==\S+", path.read_text(), re.MULTILINE))


def test_the_gpu_recipe() -> None:
    steps = make_recipe(version="v0.11.0", cpu=False).steps
    assert [(step.resolve, step.release) for step in steps] == [(True, "0.11.0"), (True, "")]
    assert {pin for step in steps for item in step.requirements for pin in item.line.split()} == {
        "vllm==0.11.0",
        *pins(IMAGES / "tools.txt"),
    }


def test_the_pin_files_agree() -> None:
    tools = pins(IMAGES / "tools.txt")
    assert tools <= pins(IMAGES / "cpu/requirements.txt")
    (ray,) = (pin for pin in tools if pin.startswith("ray=="))
    assert ray in tomllib.loads((IMAGES.parent / "pyproject.toml").read_text())["project"]["dependencies"]
    assert ray in pins(IMAGES.parent / "requirements.lock")


@pytest.mark.parametrize("path", [IMAGES / "cpu/requirements.txt", IMAGES.parent / "requirements.lock"])
def test_locks_hold_only_hashed_pins(path: Path) -> None:
    entries = [line for line in path.read_text().replace("\\\n", "").splitlines() if line.partition("#")[0].strip()]
    assert entries
    assert [line for line in entries if not re.match(r"[\w.-]+==.* --hash=sha256:", line) or "/" in line] == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"version": "0.11.0"}, f"pinned for vLLM {cpu_version()}, not 0.11.0.*image.wheel"),
        ({"version": "latest"}, "not a version"),
        ({"wheel": "/absent/vllm-1.0-py3-none-any.whl"}, "cannot read /absent"),
        ({"wheel": "https://me:secret@example.invalid/x.zip"}, r"https://\*+@example.invalid/x.zip is not named"),
        ({"wheel": "https://example.invalid/vllm-1.0%2Bcpu-py3-none-any.whl", "version": "2.0"}, "is vLLM 1.0, but"),
        ({"wheel": "https://[host/x.whl"}, "is not named"),
        ({"pip": ["~no-such-user/x"]}, "cannot read .*~no-such-user/x"),
        ({"pip": ["--index-url=x"]}, "pip's own settings"),
        ({"pip": [" "]}, "not one requirement"),
    ],
)
def test_bad_input(arguments: dict[str, Any], message: str) -> None:
    with pytest.raises(InputError, match=message):
        make_recipe(**{"version": None, "cpu": True, **arguments})


def test_a_cut_wheel(tmp_path: Path) -> None:
    path = Wheel("vllm", "1.0").write(tmp_path)
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(InputError, match="not a whole wheel"):
        make_recipe(version=None, cpu=True, wheel=str(path))


@pytest.mark.parametrize("text", ["six", "a[b]>=1,<2", "a; os_name == 'posix'", "a @ git+https://example.invalid/a@v1"])
def test_names_and_urls_pass_through(text: str) -> None:
    assert parse_requirement(text, "image.pip").line == text


def test_the_digest_follows_content_not_place_or_login(tmp_path: Path) -> None:
    def digest(extra: object) -> str:
        return make_recipe(version=None, cpu=True, pip=[str(extra)]).digest()

    wheel = Wheel("a", "1")
    assert digest(wheel.write(tmp_path / "here")) == digest(wheel.write(tmp_path / "there"))
    assert digest("https://me:old@example.invalid/a.whl") == digest("https://me:new@example.invalid/a.whl")

    project = tmp_path / "project"
    (project / "build").mkdir(parents=True)
    before = digest(project)
    (project / "build/output").touch()
    assert digest(project) == before
    (project / "a.py").touch()
    assert digest(project) != before
