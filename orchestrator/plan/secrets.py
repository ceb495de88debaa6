"""Find the secrets that a cell's engine is given, and those that must stay out of its evidence."""

import os

from orchestrator import secrets
from orchestrator.errors import InputError
from orchestrator.plan.cells import Cell
from orchestrator.plan.commands import flag_secrets, split_key
from orchestrator.spec.topology import Topology


def secret_env(topology: Topology, cell: Cell | None = None) -> dict[str, str]:
    """Return the secrets that the engine gets: HF_TOKEN and `secrets` from our environment, and those in the files."""
    wanted = cell.settings.secrets if cell else ()
    if missing := [name for name in wanted if name not in os.environ]:
        raise InputError(f"secrets: {name} is not set in this shell. Export it, or remove it." for name in missing)
    passed = wanted if topology.guarded else ("HF_TOKEN", *wanted)
    found = {name: os.environ[name] for name in passed if name in os.environ}
    written = topology.env | (cell.settings.env if cell else {})
    found |= {name: value for name, value in written.items() if secrets.is_secret(name)}
    found |= flag_secrets(cell) if cell else {}
    if cell and (variables := split_key(cell)) and variables[0] in found:
        found[variables[1]] = found[variables[0]]
    return found


def secret_values(cell: Cell) -> set[str]:
    """Return all that must stay out of a run's folder and its logs, wherever in the cell's settings it stands."""
    topology = cell.topology
    written = [topology.env, *(node.env for node in topology.nodes.values()), cell.values | {"checks": []}]
    passed = (
        value
        for name, value in secret_env(topology, cell).items()
        if name in cell.settings.secrets or secrets.holds_secret(name, value)
    )
    return {*passed, *secrets.secrets_in(written)}
