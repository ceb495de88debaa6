"""How the work tells its user what it is doing."""


class Progress:
    """Says nothing. The command line has versions that do."""

    def say(self, text: str) -> None:
        """A line that stays."""

    def status(self, text: str) -> None:
        """What is happening now. The next status replaces it."""
