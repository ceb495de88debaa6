"""A build's two ends, around a stand-in for Docker's client."""

import os
from pathlib import Path

import pytest

from orchestrator.errors import BuildError
from orchestrator.hosts.pool import Host
from orchestrator.imaging.builder import Build, run_build
from orchestrator.progress import Progress

DOCKER = """#!/bin/sh
[ "$1" = build ] || { echo 'Docker version 20.10.24'; exit; }
cd "$(dirname "$0")"
printf '%s|%s' "$HF_TOKEN" "$PIP_INDEX_URL" >given
cat >context
echo "argv: $*"
printf '%s\\n' "RUN fetch $HF_TOKEN"
printf 'RUN pip install https://you:plan'; sleep 0.05; printf 'ted@example.invalid/x failed'
exit 1
"""


def test_secrets_reach_docker_but_no_argv_log_or_error(
    here: Host, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    (tmp_path / "docker").write_text(DOCKER)
    (tmp_path / "docker").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    secrets = {"HF_TOKEN": " planted\\n'$x\n%s", "PIP_INDEX_URL": "https://me:planted@example.invalid"}
    build = Build("orchestrator/vllm:1", args=secrets | {"SCCACHE_S3_NO_CREDENTIALS": "1"})
    with pytest.raises(BuildError, match=r"example\.invalid/x failed") as caught:
        run_build(here, build, [b"\n\0one", b"two"], Progress())
    assert (tmp_path / "given").read_text() == "|".join(secrets.values())
    assert (tmp_path / "context").read_bytes() == b"\n\0onetwo"
    log = Path(str(caught.value).rpartition(" ")[2]).read_text()
    assert "--build-arg PIP_INDEX_URL --build-arg SCCACHE_S3_NO_CREDENTIALS=1 -" in log
    assert "planted" not in f"{build.argv()} {log} {caught.value}"
