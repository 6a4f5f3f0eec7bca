"""What a protocol's module declares. The meter, the log reader, the features and the reports follow it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from flowguard.protocols.announcements import Announcements
from flowguard.protocols.logs import Arrays, FlowRecords, Service, SideLog
from flowguard.scales import Feature, Grouping, Statistic


@dataclass(frozen=True)
class Column:
    """A column of the flow table. Protocols that fill the same column share one declaration."""

    name: str
    type: pa.DataType
    limit: int = 0  # of text: the most bytes that are taken from the traffic
    whole: bool = False  # of text that is null rather than cut: part of a name is another's name
    lower_case: bool = False  # of text whose case means nothing
    reported: bool = False  # whether a scan's flow records have it too
    since: int = 1  # the version of the flow table that brought it. Newer columns go after older ones.

    @property
    def is_text(self) -> bool:
        return bool(pa.types.is_string(self.type))


APP_PROTOCOL = Column("app_protocol", pa.string(), reported=True, since=2)  # told from content

# The rows of a flow table that show a protocol, and their measures by name.
Measures = tuple[np.ndarray, Mapping[str, np.ndarray]]


@dataclass(frozen=True)
class PacketParser:
    """Reads packets as they are metered: for a protocol of many small messages, or one that announces.

    `parse(payload, packet, flow, texts, outbox)` is compiled, and gives whether it took the packet for its
    own, which keeps it out of the flow's opening. `flow` has a field for each of `fills` and `state`, and
    `is_<protocol>`. Until the parser sets that last one, the flow's numbers are null.
    """

    parse: Callable[..., bool]
    fills: tuple[Column, ...] = ()  # every open flow has room for these and `state`, so they are few
    state: tuple[tuple[str, Any], ...] = ()  # NumPy fields
    announced_bytes: int = 0  # the most that one packet's announcements take from it


@dataclass(frozen=True)
class OpeningParser:
    """Reads a flow's opening once it is over. Its record has the protocol's columns and `working_fields`."""

    read: Any  # made by `opening.opening_kernel`
    working_fields: tuple[Column, ...] = ()  # for `derive` alone; they are never saved or shown
    derive: Callable[[Arrays], Arrays] = dict  # from a batch's records to more columns, or better ones


@dataclass(frozen=True)
class Protocol:
    name: str
    columns: tuple[Column, ...]
    packets: PacketParser | None = None
    openings: OpeningParser | None = None
    names_flows: bool = True  # whether a flow that shows it is said to speak it, in `app_protocol`

    # Columns from what other flows announced, for flows that are client first. They fill nulls only.
    link: Callable[[pa.Table, Announcements], Arrays] | None = None

    # The same columns from logs. A flow takes the first value stated, unless `merge` gives that column.
    logs: tuple[SideLog, ...] = ()
    merge: Callable[[FlowRecords], Arrays] | None = None
    services: tuple[Service, ...] = ()  # other tools' words for it, if they are not its name

    # The model's inputs. Each feature and statistic takes its values from the measure of its name.
    measure: Callable[[pa.Table], Measures] | None = None
    features: tuple[Feature, ...] = ()
    statistics: Mapping[str, Statistic] = field(default_factory=dict)
    groupings: tuple[Grouping, ...] = ()  # of each client's flows that show the protocol
    topics: tuple[tuple[str, ...], ...] = ()  # inputs that say the same thing, and add up to one reason
