import pytest

from orchestrator.verdict.logs import Log, diagnose


@pytest.fixture(autouse=True)
def no_rules_of_the_user(monkeypatch):
    monkeypatch.delenv("ORCHESTRATOR_RULES", raising=False)


@pytest.fixture
def read(tmp_path):
    """Diagnose texts or bytes as the logs of nodes n0, n1 and so on."""

    def run(*contents, **options):
        logs = [Log(tmp_path / f"{n}.log", f"{n}.log", f"n{n}") for n in range(len(contents))]
        for log, content in zip(logs, contents, strict=True):
            log.path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return diagnose(logs, **options)

    return run
