import platform
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

from orchestrator import paths
from orchestrator.imaging import wheelhouse
from orchestrator.imaging.recipe import Recipe, Step
from orchestrator.imaging.requirement import Requirement
from orchestrator.imaging.wheels import Wheel
from orchestrator.node import processes
from tests.imaging.conftest import Sources, publish
from tests.support.user import eventually

TARGET = wheelhouse.Target("3.12.0", platform.machine(), 36, {})


@pytest.mark.slow
def test_pytorchs_index_adds_to_the_users_own(
    sources: Sources, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    publish(Wheel("uv", metadata.version("uv"), {"uv.data/scripts/uv": ""}), tmp_path / "index")
    publish(Wheel("tool", "2"), tmp_path / "extra")
    for wheel in (Wheel("torch", "2.0+cpu"), Wheel("tool", "1")):
        publish(wheel, sources.torch_index)
    monkeypatch.delenv("PIP_NO_INDEX")
    monkeypatch.setenv("PIP_INDEX_URL", (tmp_path / "index").as_uri())
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", (tmp_path / "extra").as_uri())
    wanted = tuple(Requirement(line, line) for line in ("torch==2.0+cpu", "tool>=2"))
    house = wheelhouse.fetch(Recipe("both", (Step("both", wanted, cpu_torch=True),)), TARGET, print)
    assert {path.name.partition("-py3")[0] for path in house.glob("*.whl")} == {"tool-2", "torch-2.0+cpu"}


def test_what_a_killed_fetch_left_is_cleared(sources: Sources, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(wheelhouse._Fetcher, "add_uv", lambda _: None)
    house = wheelhouse.fetch(Recipe("nothing", ()), TARGET, print)
    house.with_suffix(".draft").mkdir()
    (house.rename(house.with_suffix(".draft") / "house") / "cut.whl").touch()
    assert [path.name for path in wheelhouse.fetch(Recipe("nothing", ()), TARGET, print).iterdir()] == ["install.sh"]
    assert [path for path in (paths.home() / "wheels").iterdir() if path.is_dir()] == [house]


def test_a_fetch_in_another_thread_ends_with_the_controller(tmp_path: Path) -> None:
    script = """
import os, pathlib, threading, time
from orchestrator.imaging.wheelhouse import _run_to_the_end
argv = ["sh", "-c", "sleep 0.1; echo $$ >draft; mv draft pid; exec sleep 30"]
threading.Thread(target=_run_to_the_end, args=(argv, ".", dict(os.environ)), daemon=True).start()
while not os.path.exists("pid"):
    time.sleep(0.01)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, timeout=20)
    pid = int((tmp_path / "pid").read_text())
    assert eventually(lambda: processes.state(pid) in ("", "Z"), 10)
