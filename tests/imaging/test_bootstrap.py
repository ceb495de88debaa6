"""How scripts/setup gets uv on a Python that has neither pip nor ensurepip."""

import hashlib
import platform
from pathlib import Path

import pytest

from orchestrator.imaging.pip_settings import PipSettings
from scripts import run_uv


@pytest.fixture
def wheel(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    path = tmp_path / "uv" / f"uv-1.2-py3-none-manylinux_2_17_{platform.machine()}.whl"
    path.parent.mkdir()
    path.write_bytes(b"locked")
    digest = hashlib.sha256(b"locked").hexdigest()
    (tmp_path / "requirements.lock").write_text(f"a==1\nuv==1.2 \\\n    --hash=sha256:{digest}\n    # via a\n")
    monkeypatch.setattr(run_uv, "ROOT", tmp_path)
    return path


def test_from_an_index(wheel: Path) -> None:
    (wheel.parent / "index.html").write_text(f'<a href="uv-1.3-py3-none-any.whl"></a><a href="{wheel.name}#x"></a>')
    assert run_uv.without_pip(PipSettings(index_url=wheel.parent.parent.as_uri())) == b"locked"


def test_from_a_folder_and_only_with_the_locked_hash(wheel: Path) -> None:
    settings = PipSettings(find_links=(wheel.parent.as_uri(),), no_index=True)
    assert run_uv.without_pip(settings) == b"locked"
    wheel.write_bytes(b"another")
    with pytest.raises(SystemExit, match="does not match the hashes"):
        run_uv.without_pip(settings)
