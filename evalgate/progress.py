"""How a long command tells what it is doing."""


class Progress:
    """Says nothing; the command line has subclasses that do."""

    def begin(self, label: str, total: int | None) -> None:
        """A stage of `total` trials starts. Confirmation does not know its total."""

    def advance(self) -> None:
        """One more trial is done."""

    def end(self) -> None:
        """The stage is over."""

    def waiting(self, message: str) -> None:
        """Says why no trial is ending for now."""

    def warn(self, message: str) -> None:
        """Something that the user should know, and that stops nothing."""
