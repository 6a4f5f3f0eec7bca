"""Windows: for each flow, the rows the network sees. int32 [flows, length], the judged flow last."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.addresses import halves
from flowguard.features import sliding
from flowguard.flows import MICROSECONDS, numbers
from flowguard.runtime.compiling import kernel
from flowguard.runtime.numbering import dense_ids, joint_ids

PADDING = -1
WINDOW_REACH = 600  # seconds: a client's older flows are left out of the window
# They order flows with the same start and ports. Addresses come last, as renumbering hosts changes them.
_LAST_RESORTS = (
    *("protocol", "duration", "src_packets", "src_bytes", "dst_packets", "dst_bytes"),
    *("src_flags", "dst_flags", "hostname", "src_ip", "dst_ip"),
)


@dataclass(frozen=True)
class Timeline:
    """Who talked to whom, and when."""

    rows: np.ndarray  # the flows that have both addresses and a start, in time order
    starts: np.ndarray  # microseconds, for every row of the table
    clients: np.ndarray  # host ids, for every row of the table
    servers: np.ndarray

    @classmethod
    def of(cls, flows: pa.Table) -> "Timeline":
        placed = pc.and_(
            flows["start"].is_valid(), pc.and_(flows["src_ip"].is_valid(), flows["dst_ip"].is_valid())
        )
        order = time_order(flows)
        starts = numbers(flows, "start", 0)
        clients, servers = np.split(_host_ids(halves(flows["src_ip"]), halves(flows["dst_ip"])), 2)
        return cls(order[placed.to_numpy()[order]], starts, clients, servers)


def _host_ids(*ends: np.ndarray) -> np.ndarray:
    high, low = (np.concatenate([words[:, half] for words in ends]) for half in range(2))
    ids, long = dense_ids(low), np.flatnonzero(high)
    if len(long):  # most addresses are IPv4, and have no high half
        ids[long] = ids.max() + 1 + joint_ids(dense_ids(high[long]), ids[long])
    return ids


def time_order(flows: pa.Table) -> np.ndarray:
    """The rows by start time. What the flows hold settles ties, so the order that they came in does not."""
    starts = numbers(flows, "start", 0)
    order = np.argsort(starts, kind="stable")
    # Clients mostly count their ports upward, so this is also the best guess at the true order.
    ports = np.zeros(len(flows), np.int64)
    for name in ("src_port", "dst_port"):
        ports = ports << 16 | (numbers(flows, name, 0) if name in flows.column_names else 0)
    places, ties = _ties(starts[order])
    keys = ties << 32 | ports[order[places]]
    by_ports = np.argsort(keys, kind="stable")
    order[places] = order[places[by_ports]]

    again, ties = _ties(keys[by_ports])
    if len(again):
        places = places[again]
        names = [name for name in _LAST_RESORTS if name in flows.column_names]
        rest = flows.select(names).take(order[places]).append_column("tie", [ties])
        by_rest = pc.sort_indices(rest, [(name, "ascending") for name in ("tie", *names)])
        order[places] = order[places[by_rest.to_numpy()]]
    return order


def _ties(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The places of the sorted keys that equal a neighbour, and a rising number for each set of equals."""
    follows = np.zeros(len(keys), bool)
    follows[1:] = keys[1:] == keys[:-1]
    places = np.flatnonzero(follows | np.roll(follows, -1))
    return places, np.cumsum(~follows[places])


def lone_windows(count: int, length: int) -> np.ndarray:
    """Windows that hold only the judged flow."""
    windows = np.full((count, length), PADDING, np.int32)
    windows[:, -1] = np.arange(count)
    return windows


def input_order_windows(count: int, length: int) -> np.ndarray:
    """Each flow after the rows before it, as the paper has it."""
    windows = np.arange(count, dtype=np.int32)[:, None] + np.arange(1 - length, 1, dtype=np.int32)
    return np.maximum(windows, PADDING)


def client_windows(timeline: Timeline, length: int) -> np.ndarray:
    """Each flow after its own client's latest ones, so that unrelated traffic changes nothing."""
    windows = lone_windows(len(timeline.clients), length)
    order = timeline.rows[sliding.by_group(timeline.clients[timeline.rows])]
    _fill(windows, order, timeline.clients[order], timeline.starts[order])
    return windows


def compact(windows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows that these windows hold, ascending, and the windows as positions among those rows."""
    held = np.zeros(int(windows.max(initial=0)) + 2, bool)  # the spare last entry stands for the padding
    held[windows] = True
    held[PADDING] = False
    positions = np.cumsum(held, dtype=np.int32) - 1
    positions[PADDING] = PADDING
    return np.flatnonzero(held), positions[windows]


@kernel
def _fill(windows: np.ndarray, order: np.ndarray, clients: np.ndarray, starts: np.ndarray) -> None:
    length = windows.shape[1]
    for at in range(len(order)):
        for back in range(1, min(length, at + 1)):
            if (
                clients[at - back] != clients[at]
                or starts[at] - starts[at - back] > WINDOW_REACH * MICROSECONDS
            ):
                break
            windows[order[at], length - 1 - back] = order[at - back]
