"""A run's stored playbook, made to work again from where it lies."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from orchestrator.engines import load_playbook
from orchestrator.errors import InputError
from orchestrator.plan.cells import Cell, expand
from orchestrator.secrets import HIDDEN
from orchestrator.spec.playbook import Playbook
from orchestrator.spec.yamlfile import read_document
from orchestrator.verdict.history.folders import StoredRun

_DATASET = re.compile(r'dataset[-_]path(?:": "([^"]+)|[ =]([^\s"]+))')
"""In settings as JSON: a key, or a flag of a pasted command."""


class Inputs:
    def __init__(self, run: StoredRun) -> None:
        self.run = run
        self.folder = run.path / "inputs"
        self.playbook = self.folder / "playbook.yaml"
        self.given = run.lock.set if run.lock else []
        self._loaded: dict[tuple[str, ...], tuple[Playbook, dict[str, Cell]] | InputError] = {}

    @cached_property
    def topologies(self) -> list[Path]:
        return sorted(path for path in self.folder.glob("topologies/*.yaml") if ".before-" not in path.name)

    @property
    def topology(self) -> str | None:
        """The run may have been given --topology. Several are found by their names, beside the playbook."""
        return str(self.topologies[0]) if len(self.topologies) == 1 else None

    @cached_property
    def settings(self) -> dict[str, Any] | None:
        """All that the run was told, as plain data, or None if its files are lost."""
        with suppress(InputError):
            files = {path.stem: read_document(path).data for path in self.topologies}
            sets = {key: value for key, _, value in (text.partition("=") for text in self.given)}
            return {"playbook": read_document(self.playbook).data, "topology": files, "--set": sets}
        return None

    @cached_property
    def sets(self) -> list[str]:
        """The run's own, and the place of its data set, without which the playbook cannot even be read."""
        sets = [text for text in self.given if HIDDEN not in text]
        named = {"".join(found) for found in _DATASET.findall(json.dumps(self.settings, default=str))}
        if len(named) == 1 and not os.path.isabs(name := named.pop()) and (path := self._find(name)):
            sets.append(_assignment("bench.dataset-path", path))
        return sets

    def load(self, more: Sequence[str] = ()) -> tuple[Playbook, dict[str, Cell]]:
        if (sets := (*self.sets, *more)) not in self._loaded:
            try:
                if not os.path.isfile(self.playbook):
                    raise InputError(f"{self.playbook}: is missing.")
                playbook = load_playbook(str(self.playbook), self.topology, (), sets)
                self._loaded[sets] = playbook, {cell.id: cell for cell in expand(playbook)}
            except InputError as error:
                self._loaded[sets] = error
        if isinstance(loaded := self._loaded[sets], InputError):
            raise InputError(loaded.problems)
        return loaded

    def cell(self, name: str, more: Sequence[str] = ()) -> Cell:
        if not (cell := self.load(more)[1].get(name)):
            raise InputError(f"{self.playbook}: does not give the cell {name} from where it lies now.")
        return cell

    def anchors(self, name: str) -> list[str]:
        """Return the `--set`s that lead the cell's relative paths back to the files beside the original playbook."""
        cell, sets = self.cell(name), []
        values = cell.settings.model_dump(mode="json", exclude_unset=True, exclude={"image", "topology"})
        for key, value in _settings(values, ""):
            if (moved := self._anchored(value, self.folder)) != value:
                sets.append(_assignment(key, moved))
        if image := cell.topology.image:
            own = image.model_dump(mode="json", exclude_defaults=True)
            moved = self._anchored(own, self.folder if cell.settings.image else self.folder / "topologies")
            for key in {"python", "wheel", "repo"} & moved.keys():  # These may be written without `./`.
                moved[key] = self._find(moved[key]) or moved[key]
            # A playbook's image replaces its topology's as a whole.
            changed = [key for key in moved if moved[key] != own[key] or (moved != own and not cell.settings.image)]
            sets += [_assignment(f"image.{key}", moved[key]) for key in changed]
        return sets

    def has_lost_paths(self, cell: Cell) -> bool:
        """Tell whether the topology has relative paths outside its image. No `--set` reaches those."""
        file = self.load()[0].topologies[cell.settings.topology]
        values = file.topology.model_dump(mode="json", exclude={"image"})
        try:
            return bool(self._anchored(values, self.folder / "topologies") != values)
        except InputError:
            return True

    def _anchored(self, value: Any, holder: Path) -> Any:
        if isinstance(value, list):
            return [self._anchored(one, holder) for one in value]
        if isinstance(value, dict):
            return {key: self._anchored(one, holder) for key, one in value.items()}
        if not isinstance(value, str) or not os.path.isabs(value) or os.path.lexists(value):
            return value
        relative = os.path.relpath(value, os.path.realpath(holder) if value.startswith(self._real) else holder)
        if relative in self._written or f"./{relative}" in self._written:
            if found := self._find(relative):
                return found
            raise InputError(
                f"{self.playbook}: names {relative}, which lay beside the original playbook. "
                "Run `matrix history` in that folder."
            )
        return value

    @cached_property
    def _real(self) -> str:
        return os.path.realpath(self.run.path)

    @cached_property
    def _written(self) -> set[str]:
        return {os.path.normpath(text) for text in _texts(self.settings) if not os.path.isabs(text)}

    def _find(self, relative: str) -> str | None:
        """A run does not record where its playbook lay. That is usually here, or above the run's folder."""
        for folder in (Path.cwd(), *Path(self._real).parents):
            for base in (folder, folder / "playbooks", folder / "topologies"):
                if os.path.exists(path := os.path.normpath(base / relative)):
                    return path
        return None


def _settings(values: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        yield from _settings(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for one in value.values() if isinstance(value, dict) else value:
            yield from _texts(one)


def _assignment(key: str, value: Any) -> str:
    is_plain = isinstance(value, str) and value.startswith("/") and not {*value} & {*"#:"}
    return f"{key}={value if is_plain else json.dumps(value)}"
