"""`--meter nfstream`: flows, counts, statistics and applications all come from nfstream.

It is given the decoded packets, marked with their built-in flows. So it sees into every link and tunnel, and
splits flows where the model is used to. What it does not report (the protocols' columns, ICMP types) comes
from the built-in flow.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.addresses import from_text
from flowguard.errors import InputError
from flowguard.flows import SCHEMA, flow_table, numbers
from flowguard.protocols.announcements import Announcements
from flowguard.protocols.ip import ICMP, ICMPV6, SCTP
from flowguard.protocols.registry import COLUMNS
from flowguard.readers.capture.meter import Meter
from flowguard.readers.capture.packets import Block
from flowguard.readers.capture.summary import FLOW_NUMBER, TURNED
from flowguard.readers.capture.timeline import read_blocks
from flowguard.readers.inputs import Progress
from flowguard.readers.nfstream.plain_capture import has_own_headers, is_ipv6
from flowguard.readers.nfstream.process import TAG, NfstreamRun
from flowguard.readers.orientation import swap_sides
from flowguard.readers.sources import Source

DROPPED = "dropped by nfstream"

_SIDES = {"src": "src2dst", "dst": "dst2src"}
_FLAGS = ("fin", "syn", "rst", "psh", "ack", "urg", "ece", "cwr")  # lowest bit first
_COUNTS = {
    "packets": "packets",
    "bytes": "bytes",
    "size_min": "min_ps",
    "size_max": "max_ps",
    "size_std": "stddev_ps",
}
_GAPS = {"gap_mean": "mean_piat_ms", "gap_max": "max_piat_ms", "gap_std": "stddev_piat_ms"}
_ATTRIBUTES = [
    *("src_ip", "dst_ip", "src_port", "dst_port", "protocol", "bidirectional_duration_ms"),
    *(
        f"{side}_{name}"
        for side in _SIDES.values()
        for name in (*_COUNTS.values(), *_GAPS.values(), *(f"{flag}_packets" for flag in _FLAGS))
    ),
]
_DECODED = ["connection_age", "src_on_link", "dst_on_link", *(column.name for column in COLUMNS)]
_KEPT = pa.schema(
    [
        *map(SCHEMA.field, ["input", *_DECODED, "src_port", "dst_port"]),
        (FLOW_NUMBER, pa.int64()),
        (TURNED, pa.bool_()),
    ]
)
_PORTLESS = pa.array([ICMP, ICMPV6, SCTP], pa.uint8())  # in nfstream's view


def meter_with_nfstream(
    sources: Sequence[Source], announcements: Announcements, progress: Progress | None
) -> Iterator[pa.Table]:
    given, metered = Counter[int](), Counter[int]()
    with NfstreamRun(_ATTRIBUTES) as run:
        decoded = _DecodedFlows()
        meter = Meter(announcements, numbered=True)
        for block in read_blocks(sources, progress):
            for finished in meter.add(block):
                decoded.keep(finished())
            packets = _readable(block)
            given.update(_sums(packets["input"]))
            tags = np.empty(len(packets), TAG)
            tags["value"], tags["flow"] = packets["time"] // 1000, packets["flow"]
            run.add(block.data, packets, packets["size"], tags)
        run.start()
        for finished in meter.finish():
            decoded.keep(finished())
        del meter

        try:
            for table, tags in run.flows():
                flows = _flow_table(table, tags["value"], decoded.columns(tags["flow"]))
                counts = numbers(flows, "src_packets", 0) + numbers(flows, "dst_packets", 0)
                metered.update(_sums(numbers(flows, "input", 0), counts))
                yield flows
        except InputError as error:
            for source in sources:
                source.report.error = str(error)
    _count_dropped(sources, given, metered)


def _readable(block: Block) -> np.ndarray:
    """nfstream drops later fragments and cut IPv6 packets. Left out here, they count under the right file."""
    packets = block.packets[has_own_headers(block.packets)]
    is_cut = packets["ip_end"] - packets["ip_at"] < packets["size"]
    return packets[~(is_cut & is_ipv6(block.data, packets))]


class _DecodedFlows:
    """What the built-in meter knows of each flow and nfstream does not, by flow number."""

    def __init__(self) -> None:
        self._tables = [_KEPT.empty_table()]

    def keep(self, flows: pa.Table) -> None:
        flows = flows.select(_KEPT.names)
        # nfstream has the first sender first.
        self._tables.append(swap_sides(flows, flows[TURNED].to_numpy()))

    def columns(self, flow_numbers: np.ndarray) -> pa.Table:
        if len(self._tables) > 1:
            self._tables = [pa.concat_tables(self._tables).sort_by(FLOW_NUMBER).combine_chunks()]
        (table,) = self._tables
        return table.take(flow_numbers)  # every number from 0 has its row


def _flow_table(table: pa.Table, start: np.ndarray, decoded: pa.Table) -> pa.Table:
    columns = {name: decoded[name] for name in ("input", *_DECODED)} | {
        "start": start,
        "duration": table["bidirectional_duration_ms"].to_numpy() / 1000,
        "protocol": table["protocol"],
        "application": table["application"],
        "hostname": pc.coalesce(decoded["hostname"], table["hostname"]),
    }
    portless = pc.is_in(table["protocol"], _PORTLESS)
    for side, theirs in _SIDES.items():
        port = f"{side}_port"
        columns[port] = pc.if_else(portless, decoded[port], table[port])
        columns[f"{side}_ip"] = from_text(table[f"{side}_ip"])
        columns[f"{side}_flags"] = sum(
            (table[f"{theirs}_{flag}_packets"].to_numpy() > 0) << bit for bit, flag in enumerate(_FLAGS)
        )
        columns |= {f"{side}_{ours}": table[f"{theirs}_{name}"] for ours, name in _COUNTS.items()}
        columns |= {
            f"{side}_{ours}": table[f"{theirs}_{name}"].to_numpy() / 1000 for ours, name in _GAPS.items()
        }
    return swap_sides(flow_table(columns), decoded[TURNED].to_numpy())


def _sums(inputs: np.ndarray, counts: np.ndarray | None = None) -> dict[int, int]:
    sums = np.bincount(inputs, counts)
    return {index: int(sums[index]) for index in np.flatnonzero(sums).tolist()}


def _count_dropped(sources: Sequence[Source], given: Counter[int], metered: Counter[int]) -> None:
    """A flow's packets all count under its first file, so a file's shortfall need not be a loss."""
    lost = given.total() - metered.total()
    for source in sources:
        report = source.report
        share = min(lost, max(given[source.index] - metered[source.index], 0))
        lost -= share
        used = given[source.index] - share
        report.skip(DROPPED, report.records_used - used)
        if report.records_used and not used and not report.error:
            report.error = "nfstream dropped every packet; the built-in meter reads them"
        report.records_used = used
