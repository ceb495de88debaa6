"""How scripts/setup gets uv."""

import sys
from pathlib import Path

import pytest

from orchestrator.imaging.wheels import Wheel
from scripts import run_uv
from tests.imaging.conftest import Sources, pin


@pytest.mark.slow
def test_pip_fetches_only_the_locked_uv(sources: Sources, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    (tmp_path / "requirements.lock").write_text(
        pin(Wheel("uv", "1.2", {"uv.data/scripts/uv": "locked"}), sources.links)
    )
    monkeypatch.setattr(run_uv, "ROOT", tmp_path)
    (tmp_path / "first").mkdir()
    assert run_uv.fetch_uv(tmp_path / "first").read_text() == "locked"
    Wheel("uv", "1.2", {"uv.data/scripts/uv": "another"}).write(sources.links)
    with pytest.raises(SystemExit, match="DO NOT MATCH THE HASHES"):
        run_uv.fetch_uv(tmp_path)


def test_a_python_without_pip_gets_a_remedy(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(sys, "executable", "/bin/false")
    with pytest.raises(SystemExit, match="Put uv on PATH, or install python3-venv"):
        run_uv.fetch_uv(tmp_path)
