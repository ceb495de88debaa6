"""The `orchestrator_cluster` fixture. Every pytest run loads this file, so it imports the rest only when used."""

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from orchestrator.api.cluster import Cluster
    from orchestrator.api.serving import Serving

_CLUSTER = pytest.StashKey["Cluster"]()
_ENDED_BEFORE = pytest.StashKey["set[Serving]"]()
_LINES = 100


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("orchestrator")
    group.addoption("--orchestrator-topology", metavar="TOPOLOGY", help="Use this topology instead of the playbooks'.")
    group.addoption("--orchestrator-hosts", metavar="A,B", default="", help="Replace the topology's ssh destinations.")
    group.addoption("--orchestrator-out", metavar="DIR", default="runs", help="Keep the evidence of failures here.")


@pytest.fixture(scope="session")
def orchestrator_cluster(pytestconfig: pytest.Config) -> Iterator["Cluster"]:
    """An open `orchestrator.Cluster`. A failed test's report gets the logs and diagnosis of its servers."""
    from orchestrator.api.cluster import Cluster

    option = pytestconfig.option
    out = pytestconfig.invocation_params.dir / option.orchestrator_out
    with Cluster(option.orchestrator_topology, hosts=option.orchestrator_hosts.split(","), out=out) as cluster:
        pytestconfig.stash[_CLUSTER] = cluster
        yield cluster


def _servings(item: pytest.Item) -> list["Serving"]:
    cluster = item.config.stash.get(_CLUSTER, None)
    return list(cluster._servings) if cluster else []


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    if _CLUSTER in item.config.stash:
        item.stash[_ENDED_BEFORE] = {serving for serving in _servings(item) if not serving.running}


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.failed and "orchestrator_cluster" in getattr(item, "fixturenames", ()):
        for serving in _servings(item):
            if serving not in item.stash.get(_ENDED_BEFORE, set()):
                report.sections.extend(_sections(serving))
    return report


def _sections(serving: "Serving") -> Iterator[tuple[str, str]]:
    """A server that a fixture holds never sees the test's exception, so it is captured from here."""
    from orchestrator.errors import OrchestratorError

    name = serving.playbook.name
    try:
        missing = serving.keep()
        if not serving.kept:
            return
        for source, path in serving.log_files().items():
            lines = path.read_text("utf-8", "replace").splitlines() if path.exists() else []
            whose = "of" if serving.cell.settings.roles else "on"
            yield f"{name}: the end of the log {whose} {source}", "\n".join(lines[-_LINES:])
        text = "\n".join([str(serving.diagnose()), *missing])
    except (OrchestratorError, OSError) as error:
        text = str(error)
    yield f"{name}: diagnosis", f"{text}\nThe evidence is in {serving.folder}"
