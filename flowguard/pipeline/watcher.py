"""How a scan tells whoever started it how far it has got."""


class Watcher:
    """This one ignores what it is told. The command line's subclass draws it."""

    def stage(self, description: str, total: float | None = None) -> None:
        """A new stage begins, with `total` units of work if that is known."""

    def advance(self, amount: float = 1) -> None:
        """May be called from any thread."""

    def notice(self, message: str) -> None:
        """Something that the user should read."""
