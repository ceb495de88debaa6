"""Reading run folders from the command line."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from orchestrator.cli.output import tell


def _check(*folders: Path) -> None:
    from orchestrator.spec.stored import check_folder, lost_evidence

    for folder in dict.fromkeys(folders):
        for warning in (*check_folder(folder), *lost_evidence(folder)):
            tell(f"warning: {warning}")


@contextmanager
def reading(*folders: Path) -> Iterator[None]:
    """A damaged folder is bad input, whether the check finds the damage or the block does."""
    from orchestrator.spec.stored import blaming

    _check(*folders)
    with blaming(folders):
        yield
