"""How a scan tells whoever started it how far it has got."""

from typing import Protocol


class Watcher(Protocol):
    def stage(self, description: str, total: float | None = None) -> None: ...

    def advance(self, amount: float = 1) -> None:
        """May be called from any thread."""

    def notice(self, message: str) -> None: ...


class Unwatched:
    def stage(self, description: str, total: float | None = None) -> None:
        pass

    def advance(self, amount: float = 1) -> None:
        pass

    def notice(self, message: str) -> None:
        pass
