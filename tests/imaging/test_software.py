"""What `doctor` may do, which only looks, and what a build does."""

import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from orchestrator.errors import BedError, NotBuiltError
from orchestrator.hosts.pool import Host
from orchestrator.imaging import images, survey
from orchestrator.imaging.changes import Code, Edits
from orchestrator.imaging.prune import prune
from orchestrator.imaging.pythons import provide_python
from orchestrator.imaging.software import provide
from orchestrator.imaging.source import Overlay
from orchestrator.imaging.survey import Survey
from orchestrator.progress import Progress
from orchestrator.spec.topology import Topology

FOUND = Survey("3.12.0", "x86_64", "2.36", {}, ["ray", "py-spy"], True, None, "/site", {})
EDITS = Edits(Overlay({"vllm/new.py": b"new"}))


def topology(**keys: object) -> Topology:
    return Topology.model_validate({"name": "one", "nodes": {"a": {}}, **keys})


def test_looking_lays_no_overlay_over_an_environment(here: Host, tmp_path: Path) -> None:
    (tmp_path / "site/vllm").mkdir(parents=True)
    (tmp_path / "site/vllm/__init__.py").touch()
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nPYTHONPATH={tmp_path}/site exec {sys.executable} -S "$@"\n')
    python.chmod(0o755)
    own = topology(runtime="process", image={"python": str(python)})
    with pytest.raises(NotBuiltError, match="not applied yet"):
        provide_python(own, here, EDITS, Progress(), may_build=False)
    built = provide_python(own, here, EDITS, Progress(), may_build=True)
    assert Path(str(built.overlay), "vllm/new.py").read_bytes() == b"new"
    assert provide_python(own, here, EDITS, Progress(), may_build=False) == built


def test_looking_builds_no_overlay_image(here: Host, monkeypatch: pytest.MonkeyPatch) -> None:
    base = SimpleNamespace(content="c", platform=images.PLATFORMS[here.facts.machine])
    monkeypatch.setattr(images, "inspect_image", lambda host, name: base if name == "base" else None)
    monkeypatch.setattr(images, "survey_image", lambda *_: FOUND)
    monkeypatch.setattr(images, "run_build", None)
    with pytest.raises(NotBuiltError, match="not applied yet"):
        images.ImageMaker(topology(image="base"), [here], Progress(), may_build=False).provide(Code(edits=EDITS))


def test_a_survey_that_cannot_be_remembered_is_still_used(here: Host, monkeypatch: pytest.MonkeyPatch) -> None:
    Path(here.facts.root).mkdir(exist_ok=True)
    Path(here.facts.root, "surveys").touch()
    monkeypatch.setattr(survey, "_ask", lambda *_: vars(FOUND))
    assert survey.survey_image(here, "base", "c") == FOUND


def test_an_image_built_before_a_failure_is_ours_to_prune(here: Host, monkeypatch: pytest.MonkeyPatch) -> None:
    def fail(maker: images.ImageMaker, _code: Code) -> None:
        maker.built.append("orchestrator/packages:abc")
        raise BedError("shipping failed")

    monkeypatch.setattr(images.ImageMaker, "provide", fail)
    with pytest.raises(BedError):
        provide(topology(image="base"), {"a": here}, [], Progress())
    assert [one.name for one in prune(here, 0, remove=False)] == ["orchestrator/packages:abc"]
