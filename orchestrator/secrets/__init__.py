"""The one definition of a secret, which plans, run folders, nodes, importers and bug reports all use.

A secret is told by the name that it stands under (`names`, `named`), by its place in a command (`logins`), or by
itself (`literals`).
"""

from orchestrator.secrets.hiding import (
    all_spellings,
    hide_data,
    hide_env,
    hide_in_assignment,
    hide_in_yaml,
    hide_values,
    scrub,
    scrub_code,
    secrets_in,
)
from orchestrator.secrets.literals import MIN_LENGTH
from orchestrator.secrets.names import holds_secret, is_secret
from orchestrator.secrets.text import HIDDEN

__all__ = [
    "HIDDEN",
    "MIN_LENGTH",
    "all_spellings",
    "hide_data",
    "hide_env",
    "hide_in_assignment",
    "hide_in_yaml",
    "hide_values",
    "holds_secret",
    "is_secret",
    "scrub",
    "scrub_code",
    "secrets_in",
]
