"""Reading run folders from the command line."""

from pathlib import Path

from orchestrator.cli.output import tell


def check(*folders: Path) -> None:
    """Refuse a damaged folder as bad input, and warn of the files that one has lost."""
    from orchestrator.store.check import check_folder, lost_evidence

    for folder in dict.fromkeys(folders):
        for warning in (*check_folder(folder), *lost_evidence(folder)):
            tell(f"warning: {warning}")
