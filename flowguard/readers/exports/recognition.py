"""Which dialect a table's column names speak."""

from flowguard.readers.exports.any_table import ANY_TABLE
from flowguard.readers.exports.dialects import Dialect, simplified
from flowguard.readers.exports.mapping import UserMapping
from flowguard.readers.exports.saved import SAVED_TABLE
from flowguard.readers.exports.tools import tool_dialects


def recognise(names: list[str], mapping: UserMapping) -> Dialect:
    """Of those whose signature fits, the one that knows the most columns. A tie goes to the first listed."""
    present = set(map(simplified, names))
    if SAVED_TABLE.fits(present):
        return SAVED_TABLE
    fitting = [dialect for dialect in tool_dialects() if dialect.fits(present)]
    best = max(fitting, key=lambda dialect: _known(dialect, names), default=ANY_TABLE)
    return mapping.applied_to(best, names)


def _known(dialect: Dialect, names: list[str]) -> tuple[int, int]:
    """Side logs' fields tell one such log from another, but not who wrote a stream's flows."""
    roles, logged = dialect.bind(names).keys(), dialect.log_fields.keys()
    return len(roles - logged), len(roles & logged) if dialect.flows_in else 0
