"""One module for each tool. It lists its dialects in `DIALECTS`, and is found without being named here."""

import pkgutil
from collections.abc import Sequence
from functools import cache
from importlib import import_module

from flowguard.readers.exports.dialects import Dialect
from flowguard.readers.exports.hook import Hook
from flowguard.readers.sources import Source


@cache
def tool_dialects() -> list[Dialect]:
    modules = [import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
    return [dialect for module in modules for dialect in module.DIALECTS]


def companions(sources: Sequence[Source]) -> dict[int, tuple[int, Hook]]:
    """The index of each log that belongs with another's flows -> that other's index, and its tool's hook."""
    hooks = dict.fromkeys(dialect.hook for dialect in tool_dialects())
    return {index: (main, hook) for hook in hooks for index, main in hook.companions(sources).items()}


def pass_over_companions(sources: Sequence[Source]) -> None:
    """A log of no use is no fault, if it lies beside the one with the flows."""
    by_index = {source.index: source for source in sources}
    for index, (main, hook) in companions(sources).items():
        if by_index[index].report.error:
            hook.pass_over(by_index[index], by_index[main])
