"""What a protocol's module declares. The meter, the log reader, the features and the reports follow it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from flowguard.protocols.logs import Arrays, FlowRecords, SideLog
from flowguard.scales import Feature, Grouping, Statistic


@dataclass(frozen=True)
class Column:
    """A column of the flow table. Protocols that fill the same column share one declaration."""

    name: str
    type: pa.DataType
    limit: int = 0  # of text: the most bytes that are taken from the traffic
    lower_case: bool = False  # of text whose case means nothing
    reported: bool = False  # whether a scan's flow records have it too
    since: int = 1  # the version of the flow table that brought it. Newer columns go after older ones.

    @property
    def is_text(self) -> bool:
        return bool(pa.types.is_string(self.type))


# The rows of a flow table that show a protocol, and their measures by name.
Measures = tuple[np.ndarray, Mapping[str, np.ndarray]]


@dataclass(frozen=True)
class Protocol:
    name: str
    columns: tuple[Column, ...]

    # Compiled: parse(payload, packet, flow, texts) gives whether it took the packet for its own.
    # `flow` has a field for each column, those of `state`, and `is_<name>`. Until the parser sets that
    # last one, its number columns are null. Text is written with `protocols.texts`.
    parse: Callable[..., bool]
    state: tuple[tuple[str, Any], ...] = ()  # NumPy fields that the parser keeps for each flow

    # The same columns from logs. A flow takes the first value stated, unless `merge` gives that column.
    logs: tuple[SideLog, ...] = ()
    merge: Callable[[FlowRecords], Arrays] | None = None

    # The model's inputs. Each feature and statistic takes its values from the measure of its name.
    measure: Callable[[pa.Table], Measures] | None = None
    features: tuple[Feature, ...] = ()
    statistics: Mapping[str, Statistic] = field(default_factory=dict)
    groupings: tuple[Grouping, ...] = ()  # of each client's flows that show the protocol
    topics: tuple[tuple[str, ...], ...] = ()  # inputs that say the same thing, and add up to one reason
