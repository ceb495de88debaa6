"""The `bisect` command that finds the cause of a change, or why there is none."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from orchestrator.errors import InputError
from orchestrator.plan.cells import Cell
from orchestrator.plan.schedule import select
from orchestrator.secrets import HIDDEN
from orchestrator.spec.image import Image
from orchestrator.verdict.history.inputs import Inputs

_COMMIT_IN_VERSION = re.compile(r"\+g([0-9a-f]{7,40})\b")
_RELEASE = re.compile(r"\d+(\.\d+)+((rc|\.post)\d+)?")


@dataclass(frozen=True)
class NextStep:
    command: str | None
    text: str
    """What to know before running the command, or why there is none."""


@dataclass(frozen=True)
class Goal:
    """What a good commit's metric is like."""

    metric: str
    at_least: bool
    value: float


@dataclass
class _Search:
    options: list[str]
    notes: list[str] = field(default_factory=list)


class _NothingError(Exception):
    pass


def nothing(why: str) -> NextStep:
    return NextStep(None, f"There is nothing to bisect: {why}")


def bisect_between(
    good: Inputs, bad: Inputs, name: str, goal: Goal | None, sets: Sequence[str], notes: Sequence[str]
) -> NextStep:
    """Return the command that runs the bad run's playbook, at the engines between the two runs'."""
    try:
        search = _search(_Engine.of(good, name), _Engine.of(bad, name))
        more = [*bad.anchors(name), *sets]
        cell, (playbook, cells) = bad.cell(name, more), bad.load(more)
        if goal and len(select(playbook, list(cells.values()), [name])) > 1:
            raise InputError(f"`--metric` takes one cell, and {name} cannot be picked alone.")
        if goal and goal.value < 0:
            raise InputError("`--metric` takes no limit below 0.")
    except _NothingError as reason:
        return nothing(str(reason))
    except InputError as error:
        return NextStep(None, f"No bisect command can be given. {error.problems[0]}")
    argv = ["orchestrator", "bisect", str(bad.playbook), *(["--topology", bad.topology] if bad.topology else [])]
    argv += [word for text in (*bad.sets, *more) for word in ("--set", text)]
    argv += ["--only", name] * (len(cells) > 1) + search.options
    if goal:
        argv += ["--metric", f"{goal.metric}{'>=' if goal.at_least else '<='}{Decimal(f'{goal.value:.6g}'):f}"]
    return NextStep(shlex.join(argv), " ".join([*notes, *search.notes, *_cautions(good, bad, cell)]))


def _cautions(good: Inputs, bad: Inputs, cell: Cell) -> list[str]:
    def apart_from_image(inputs: Inputs) -> dict[str, Any]:
        return {key: value for key, value in inputs.cell(cell.id).settings.model_dump().items() if key != "image"}

    old, new = (str(apart_from_image(one)).replace(str(one.run.path.resolve()), "") for one in (good, bad))
    cautions = {
        "The cell's settings changed too, and may be the cause.": old != new,
        "The run's secrets were not stored: give them again with --set.": HIDDEN in str(bad.settings),
        "The topology has relative paths, so name the original file in --topology.": bad.has_lost_paths(cell),
        "Add --hosts if the run was given it.": any(node.ssh for node in cell.topology.nodes.values()),
    }
    return [text for text, applies in cautions.items() if applies]


@dataclass(frozen=True)
class _Engine:
    """What one cell of one run ran on."""

    image: Image
    source: dict[str, Any]
    version: str
    content: object

    @classmethod
    def of(cls, inputs: Inputs, name: str) -> "_Engine":
        if not (lock := inputs.run.lock):
            raise InputError(f"{inputs.run.path} has no readable lock.json.")
        cell = inputs.cell(name)
        image, clusters = cell.topology.image or Image(), {key: one.to_json() for key, one in lock.clusters.items()}
        # A key covers the image's paths, which have moved with the playbook.
        own = [clusters[cell.cluster_key]] if cell.cluster_key in clusters else list(clusters.values())
        own = [one for one in own if one.get("topology") == cell.topology.name] or own
        own = [one for one in own if (one.get("source") or {}).get("ref") == image.ref] or own
        found = [cls(image, one.get("source") or {}, _version(one, cell), one.get("content")) for one in own]
        if any(one != found[0] for one in found):
            raise InputError(f"The lock of {inputs.run.path} has several engines, and {name} may have run on any.")
        return found[0] if found else cls(image, {}, "", None)

    @property
    def commit(self) -> str:
        in_version = _COMMIT_IN_VERSION.search(self.version)
        return str(self.source.get("commit") or (in_version[1] if in_version else ""))

    @property
    def release(self) -> str:
        installed = self.version.partition("+")[0]
        return self.image.version or (installed if _RELEASE.fullmatch(installed) else "")


def _version(cluster: dict[str, Any], cell: Cell) -> str:
    packages = cluster.get("packages", {})
    if isinstance(packages, list):
        packages = dict(text.partition("==")[::2] for text in packages)
    return str(packages.get(cell.engine.source.package, ""))


def _search(old: _Engine, new: _Engine) -> _Search:
    if old.commit and new.commit and old.commit != new.commit:
        return _over_commits(old, new)
    if old.image.from_ and new.image.from_ and old.image.from_ != new.image.from_:
        between = "Add the images between these two, if there are any."
        return _Search(["--images", f"{old.image.from_},{new.image.from_}"], [between])
    if old.release and new.release and old.release != new.release:
        between = "Add the releases between these two, if there are any."
        return _Search(["--versions", f"{old.release},{new.release}"], [between])
    if old.version != new.version or bool(old.commit) != bool(new.commit):
        raise _NothingError("the engine changed, but the locks do not give two commits or two releases of it.")
    if _local_changes(old) != _local_changes(new) or old.source.get("tree") != new.source.get("tree"):
        raise _NothingError("only the engine's pull requests, patches or uncommitted edits differ. Try `verify`.")
    if old.content != new.content:
        raise _NothingError("the image changed under the same name, and the engine's version in it did not.")
    if not (new.commit or new.version or new.release or new.content):
        raise _NothingError("the locks record no commit, version or image of the engine.")
    raise _NothingError("both runs had the same engine. Look at the settings, the other packages and the hosts.")


def _local_changes(engine: _Engine) -> list[object]:
    return [engine.source.get(key) or None for key in ("prs", "patches", "dirty")]


def _over_commits(old: _Engine, new: _Engine) -> _Search:
    repos = [one.source.get("repo") for one in (old, new)]
    if all(repos) and repos[0] != repos[1]:
        raise _NothingError("the two runs took the engine from different repositories.")
    search = _Search(["--good", old.commit, "--bad", new.commit])
    if new.image.prebuilt and not new.image.built_from:
        search.options += ["--built-from", new.commit]
        search.notes.append("If the image has been updated since, give its present commit in --built-from.")
    if _local_changes(old) != _local_changes(new) or new.source.get("dirty"):
        search.notes.append("Pull requests, patches or uncommitted edits may also be the cause.")
    return search
