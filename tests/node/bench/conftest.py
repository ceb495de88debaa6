import itertools

import pytest

from orchestrator.node.bench.run import main

from .support import Engine, Results, Scripted, write_spec


@pytest.fixture(autouse=True)
def no_ambient_keys(monkeypatch):
    monkeypatch.delenv("VLLM_API_KEY", raising=False)
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)


@pytest.fixture
def engine(tmp_path):
    started = []

    def start(*flags):
        started.append(Engine(tmp_path / f"engine-{len(started)}.log", *flags))
        return started[-1]

    yield start
    for one in started:
        one.stop()


@pytest.fixture
def scripted():
    with Scripted() as server:
        yield server
        server.shutdown()


@pytest.fixture
def bench(tmp_path):
    numbers = itertools.count()

    def run(port, **settings):
        folder = tmp_path / f"bench-{next(numbers)}"
        assert main(write_spec(folder, port, **settings), str(folder)) == 0
        return Results(folder)

    return run
