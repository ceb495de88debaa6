"""The matrix, expanded into cells."""

import copy
import hashlib
import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from orchestrator import secrets
from orchestrator.errors import InputError
from orchestrator.plan.layout import Layout, NoFitError, fit
from orchestrator.spec.assignments import Assignment
from orchestrator.spec.image import Image
from orchestrator.spec.pasted import is_command
from orchestrator.spec.playbook import Choice, Playbook
from orchestrator.spec.scalars import interpret, same_value
from orchestrator.spec.settings import Expectation, Settings
from orchestrator.spec.topology import Mount, Parallelism, Topology

_NOT_THE_SERVERS = ("bench", "timeouts", "topology", "repeats", "checks", "faults")


def digest(value: Any, length: int = 12) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:length]


@dataclass(frozen=True)
class Cell:
    id: str
    axes: dict[str, object]
    topology: Topology
    """With the cell's launcher, parallelism, image and mounts in place of the file's."""
    settings: Settings
    layout: Layout
    choice: Choice = ()
    skip_reason: str | None = None
    expect: Expectation | None = None
    references: dict[str, str] = field(default_factory=dict)
    """For each check with `same_as`, by its number, the cell whose answer it must equal."""

    @cached_property
    def values(self) -> dict[str, Any]:
        """Every setting in force, as plain data."""
        resolved = self.topology.model_dump(mode="json", include={"launcher", "parallelism", "image"})
        return self.settings.model_dump(mode="json") | resolved

    @cached_property
    def cluster_key(self) -> str:
        """A key that is equal for cells that can run in the same containers or environments."""
        return digest(cluster_description(self.topology))

    @cached_property
    def server_key(self) -> str:
        """A key that is equal for cells that can share one server."""
        own = {key: value for key, value in self.values.items() if key not in _NOT_THE_SERVERS}
        return digest([self.cluster_key, own])


def cluster_description(topology: Topology) -> dict[str, Any]:
    """Return what is fixed once a cluster's nodes have started."""
    ignored = {"description": True, "launcher": True, "parallelism": True, "ssh": True, "waive": True}
    if not topology.root_access:  # The keys of stored runs were made without it.
        ignored["root_access"] = True
    described = topology.model_dump(mode="json", exclude=ignored | {"nodes": {"__all__": {"ssh"}}})
    for holder in (described, *described["nodes"].values()):
        holder["env"] = secrets.hide_env(holder["env"])
    return described | {"head": topology.head}


def server_description(cell: Cell) -> dict[str, Any]:
    """Return what is fixed once a server has started, without secrets."""
    described = {key: value for key, value in cell.values.items() if key not in _NOT_THE_SERVERS}
    return described | {"env": secrets.hide_env(described["env"]), "serve": secrets.hide_env(described["serve"])}


def expand(playbook: Playbook) -> list[Cell]:
    """Return the product of the axes less `exclude`, then `include`. A cell that cannot fit is kept, as skipped."""
    kept = [cell for cell in _crossed(playbook) if not any(matches(cell, entry) for entry in playbook.exclude)]
    cells: dict[str, Cell] = {}
    for cell in kept + [make_cell(playbook, choice) for choice in playbook.include]:
        expect = next((entry for when, entry in playbook.expect if matches(cell, when)), None)
        cells.setdefault(digest(cell.values, 32), _changed(cell, expect=expect) if expect else cell)
    if not cells:
        raise InputError(f"{playbook.document.place('matrix', 'exclude')}: every cell is excluded. Remove an entry.")
    if all(cell.skip_reason for cell in cells.values()):
        raise InputError(str(cell.skip_reason) for cell in cells.values())
    return list(cells.values())


def _crossed(playbook: Playbook) -> Iterator[Cell]:
    # With `include` alone the base is no cell of its own, as in GitHub's matrices.
    product = itertools.product(*playbook.axes) if playbook.axes or not playbook.include else ()
    servers: dict[tuple[int, ...], Cell] = {}
    benches: dict[tuple[int, ...], Cell] = {}
    before = None
    for choices in product:
        # Each server and each bench is validated once. Sharing them, and the cluster, keeps a large matrix small.
        choice = tuple(itertools.chain(*choices))
        server = tuple(id(one) for one in choice if one.path[0] != "bench")
        bench = tuple(id(one) for one in choice if one.path[0] == "bench")
        if server in servers and bench in benches:
            yield _with_bench(servers[server], benches[bench], choice)
            continue
        cell = make_cell(playbook, choice)
        if before and before.topology == cell.topology:
            cell = _changed(cell, topology=before.topology, cluster_key=before.cluster_key)
        servers.setdefault(server, cell)
        benches.setdefault(bench, cell)
        yield (before := cell)


def _with_bench(cell: Cell, other: Cell, choice: Choice) -> Cell:
    axes = {one.dotted: (other if one.path[0] == "bench" else cell).axes[one.dotted] for one in choice}
    return _changed(
        cell,
        id=_cell_id(axes),
        axes=axes,
        choice=choice,
        settings=cell.settings.model_copy(update={"bench": other.settings.bench}),
        values=cell.values | {"bench": other.values["bench"]},
        server_key=cell.server_key,
    )


def _changed(cell: Cell, **attributes: Any) -> Cell:
    """Copy a cell with what it has computed, unlike `replace`. The caller must replace whatever goes stale."""
    changed = copy.copy(cell)
    vars(changed).update(attributes)
    return changed


def grouped(cells: list[Cell], key: Callable[[Cell], str]) -> list[list[Cell]]:
    groups: dict[str, list[Cell]] = {}
    for cell in cells:
        groups.setdefault(key(cell), []).append(cell)
    return list(groups.values())


def unmatched(playbook: Playbook, cells: list[Cell]) -> list[str]:
    """Warn of exclusions and expectations that apply to no cell, which is what a misspelt flag looks like."""
    idle = [entry for entry in playbook.exclude if entry]
    for cell in _crossed(playbook) if idle else ():
        if not (idle := [entry for entry in idle if not matches(cell, entry)]):
            break
    return [f"{entry[0].place}: this exclusion matches no cell. Check its keys and values." for entry in idle] + [
        f"{when[0].place}: this expectation matches no cell. Check its keys and values."
        for when, _ in playbook.expect
        if when and not any(matches(cell, when) for cell in cells)
    ]


def make_cell(playbook: Playbook, choice: Choice = ()) -> Cell:
    settings = playbook.settings(choice)
    file = playbook.topologies[settings.topology]
    topology = _resolve(file.topology, settings, settings.engine == "vllm" and runs_as_pasted(playbook, choice))
    layout, reason = Layout(len(topology.nodes), 1), None
    flags = settings.serve if settings.engine == "vllm" else {}
    pcp, local = flags.get("prefill-context-parallel-size") or 1, flags.get("data-parallel-size-local")
    try:
        if settings.engine == "vllm" or topology.gpus:
            layout = fit(topology, topology.parallelism, pcp, local)
    except NoFitError as error:
        in_playbook = error.key in settings.parallelism.model_fields_set
        at = playbook.place(choice, "parallelism", error.key) if in_playbook else file.document.place("parallelism")
        reason = f"{at}: {error}"
    if settings.engine == "custom":
        layout = replace(layout, nodes=len(topology.nodes))
    cell = Cell("", {}, topology, settings, layout, choice, reason)
    axes = {assignment.dotted: _axis_value(cell, assignment) for assignment in choice}
    return _changed(cell, id=_cell_id(axes), axes=axes)


def runs_as_pasted(playbook: Playbook, choice: Choice) -> bool:
    """Tell whether `serve` is a whole command. A size that it leaves out is then vLLM's default, not the topology's."""
    in_base = is_command(playbook.document.data.get("serve"))
    return in_base or any(one.pasted == "command" for one in (*choice, *playbook.base))


def _resolve(topology: Topology, settings: Settings, as_pasted: bool) -> Topology:
    image: Image | None = settings.image or topology.image
    if settings.engine == "custom" and topology.runtime == "process" and not settings.image and image and image.version:
        image = None  # The topology's default vLLM is gigabytes that another server has no use for.
    mounts: tuple[Mount, ...] = topology.mounts + settings.mounts
    defaults = Parallelism() if as_pasted else topology.parallelism
    parallelism = defaults.model_copy(update=settings.parallelism.model_dump(exclude_unset=True))
    launcher = settings.launcher or topology.launcher
    return topology.model_copy(
        update={"image": image, "mounts": mounts, "parallelism": parallelism, "launcher": launcher}
    )


def _lookup(cell: Cell, path: Iterable[str]) -> Any:
    value: Any = cell.values
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _axis_value(cell: Cell, assignment: Assignment) -> Any:
    written = json.loads(json.dumps(assignment.value))
    if secrets.is_secret(assignment.path[-1]) or secrets.hide_data(written, assignment.path[-1]) != written:
        return f"{secrets.HIDDEN} {digest(assignment.value, 4)}"
    if assignment.path[0] in ("image", "mounts") or (assignment.path == ("model",) and assignment.value):
        return written  # The resolved form holds local paths.
    return _lookup(cell, assignment.path)


def matches(cell: Cell, conditions: Choice) -> bool:
    """Return whether the cell has every value named. A list means any of its items."""
    return all(_has(cell, condition) for condition in conditions)


def _has(cell: Cell, condition: Assignment) -> bool:
    options = [condition.value, *condition.value] if isinstance(condition.value, list) else [condition.value]
    actuals = [_lookup(cell, condition.path), *(one.value for one in cell.choice if one.path == condition.path)]
    if condition.path[0] in ("env", "image"):  # Text, where 0.10 is not 0.1.
        return any(actual == option or str(actual) == option for actual in actuals for option in options)
    return any(same_value(interpret(actual), interpret(option)) for actual in actuals for option in options)


def _cell_id(axes: dict[str, object]) -> str:
    """Name a cell by its own axes only, so that the name survives reordering and growing the matrix."""
    if not axes:
        return "base"
    words = []
    for key, value in sorted(axes.items()):
        name = key.rpartition(".")[2]
        text = "-".join(map(str, value.values())) if isinstance(value, dict) else str(value)
        words.append(name if value is True else f"no-{name}" if value is False else f"{name}-{text[-32:]}")
    slug = "_".join(re.sub(r"[^a-z0-9.]+", "-", word.lower()).strip("-.") for word in words)
    return f"{slug[:72].strip('-_.')}-{digest(axes, 6)}"
