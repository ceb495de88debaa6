"""Which folders a run may take."""

from contextlib import closing
from dataclasses import replace

import pytest

from orchestrator.engines import load_playbook
from orchestrator.errors import InputError
from orchestrator.store.run import RunFolder


@pytest.fixture(scope="module")
def playbook():
    return load_playbook("quickstart")


def opened(out, playbook, kind="matrix"):
    with closing(RunFolder.open(out, playbook, (), resume=True, sets=(), kind=kind)) as run:
        return run


@pytest.mark.parametrize("name", ["thesis.txt", "inputs/playbook.yaml", "lock.json"])
def test_a_folder_that_is_no_run_is_not_resumed(tmp_path, playbook, name):
    (tmp_path / "inputs").mkdir()
    (tmp_path / name).write_text('{"format": 1}')
    with pytest.raises(InputError, match="is not a run"):
        opened(tmp_path, playbook).discard_if_unused()
    assert set(tmp_path.rglob("*")) == {tmp_path / "inputs", tmp_path / name}


def test_a_run_that_was_killed_before_its_first_file_is_resumed(tmp_path, playbook):
    (tmp_path / "inputs").mkdir()
    (tmp_path / ".lock.json.new").write_text("{")
    assert opened(tmp_path, playbook).id == opened(tmp_path, playbook).id


def test_a_refused_folder_is_not_left_locked(tmp_path, playbook):
    opened(tmp_path, playbook)
    with pytest.raises(InputError, match="of a matrix run"):
        opened(tmp_path, playbook, "minimize")
    assert opened(tmp_path, playbook).resumed


def test_the_latest_run_is_not_that_of_a_playbook_with_a_longer_name(tmp_path, monkeypatch, playbook):
    def named(name):
        return replace(playbook, document=replace(playbook.document, path=tmp_path / f"{name}.yaml"))

    monkeypatch.chdir(tmp_path)
    runs = {}
    for name in ("llama", "llama-70"):
        runs[name] = opened(None, named(name))
        runs[name].write("summary.json", {"playbook": name})
    assert opened(None, named("llama")).path == runs["llama"].path
