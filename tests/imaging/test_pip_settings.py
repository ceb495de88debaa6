import os
from pathlib import Path

import pytest

from orchestrator.errors import InputError
from orchestrator.imaging.pip_settings import PipSettings, read_pip_settings


def write(path: Path, text: str) -> str:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return str(path)


def test_pips_order_of_precedence(tmp_path: Path) -> None:
    environ = {"HOME": str(tmp_path), "XDG_CONFIG_DIRS": str(tmp_path / "xdg")}
    write(tmp_path / "xdg/pip/pip.conf", "[global]\nindex-url = http://system\n")
    write(tmp_path / ".config/pip/pip.conf", "[global]\nindex_url = http://user\n")
    assert read_pip_settings(environ).index_url == "http://user"
    environ["PIP_CONFIG_FILE"] = write(
        tmp_path / "chosen", "[install]\nindex-url=http://install\n[global]\nindex-url=x"
    )
    assert read_pip_settings(environ).index_url == "http://install"
    assert read_pip_settings({**environ, "PIP_INDEX_URL": "http://variable"}).index_url == "http://variable"
    assert read_pip_settings({**environ, "PIP_CONFIG_FILE": os.devnull}) == PipSettings()


def test_settings_become_uvs(tmp_path: Path) -> None:
    links = tmp_path / "a,b"
    links.mkdir()
    text = (
        f"[install]\nfind-links =\n  {links}\n  {tmp_path}/absent\n  http://links\n"
        "extra-index-url = http://me:p%40ss@one http://two\ncert = /ca.pem\nno-index = yes\ntimeout = 7.5\n"
    )
    settings = read_pip_settings({"PIP_CONFIG_FILE": write(tmp_path / "pip.conf", text)})
    expected = {
        "UV_FIND_LINKS": f"{tmp_path.as_uri()}/a%2Cb,http://links",
        "UV_EXTRA_INDEX_URL": "http://me:p%40ss@one http://two",
        "UV_INDEX_STRATEGY": "unsafe-best-match",
        "UV_HTTP_TIMEOUT": "7",
        "SSL_CERT_FILE": "/ca.pem",
    }
    assert expected.items() <= settings.uv_environment({"SSL_CERT_FILE": "/system.pem"}).items()
    assert settings.uv_environment({"UV_FIND_LINKS": "mine"})["UV_FIND_LINKS"] == "mine"
    assert settings.uv_flags() == ["--no-index"]
    assert "p%40ss" not in repr(settings)


def test_a_broken_file_is_named_but_not_quoted(tmp_path: Path) -> None:
    path = write(tmp_path / "pip.conf", "index-url = http://me:secret@host\n")
    with pytest.raises(InputError, match=r"pip\.conf: ") as caught:
        read_pip_settings({"PIP_CONFIG_FILE": path})
    assert "secret" not in str(caught.value)
