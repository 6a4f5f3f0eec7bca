"""From whole conversations to flows: undo NAT, leave out what is there twice, and merge the rest."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from flowguard.flows import SCHEMA, numbers
from flowguard.protocols.announcements import Announcements
from flowguard.protocols.ip import PORT_PROTOCOLS, TCP
from flowguard.readers.batches import concat
from flowguard.readers.exports.clocks import Skews, Witnesses, find_skews, on_one_clock
from flowguard.readers.exports.flow_ids import with_flows_protocols
from flowguard.readers.exports.interim import without_superseded
from flowguard.readers.exports.merging import merge_records, with_all_counts
from flowguard.readers.exports.nat import untranslated
from flowguard.readers.exports.periods import with_periods_begun
from flowguard.readers.exports.placing import Placed, place
from flowguard.readers.exports.rivals import find_beaten
from flowguard.readers.exports.stretches import numbered
from flowguard.readers.exports.twins import find_twins
from flowguard.readers.exports.vantage import EXPORTER
from flowguard.runtime.hashing import combine

_OUTLINE = """input row start duration src_ip src_port dst_ip dst_port protocol
    src_packets src_bytes dst_packets dst_bytes"""
DUPLICATE = "duplicate"
_ROW_BITS = 40
CAPTURE = 0  # as a tool's number


@dataclass(frozen=True)
class Origin:
    """The kind of input that a record comes from."""

    tool: int = CAPTURE  # inputs of one dialect share a number; a dialect that says more has a higher one
    mergeable: bool = False  # if not, its records are only the outlines of finished flows
    may_lose_copies: bool = False  # as its Export says


@dataclass(frozen=True)
class Joined:
    flows: pa.Table
    keys: np.ndarray  # of the records that were to be merged
    flow_of: np.ndarray  # for each of those its flow, or -1 for a side record that no flow took
    duplicates: pa.Table  # the `input`, `row` and `is_side` of each record that was left out

    @property
    def orphans(self) -> np.ndarray:
        """The input of each side record that no flow took."""
        return self.keys[self.flow_of < 0] >> _ROW_BITS


def record_keys(records: pa.Table) -> np.ndarray:
    return numbers(records, "input", 0) << _ROW_BITS | numbers(records, "row", 0)


def outlines(flows: pa.Table) -> pa.Table:
    """Enough of finished flows to find other records of them. Those without addresses or times have none."""
    flows = flows.select(_OUTLINE.split())
    for name in ("start", "src_ip", "dst_ip"):
        if flows[name].null_count:
            flows = flows.filter(flows[name].is_valid())
    return flows


def join_records(
    records: pa.Table, origins: Mapping[int, Origin], announcements: Announcements, skews: Skews
) -> Joined:
    """`origins` are those of the exports, by input. Any other input is a capture."""
    records, placed, duplicates = _to_merge(records, origins)
    if not len(records):
        return Joined(SCHEMA.empty_table(), np.empty(0, np.int64), np.empty(0, np.int64), duplicates)
    flows, flow_of = merge_records(*on_one_clock(records, placed, skews), announcements)
    return Joined(flows, record_keys(records), flow_of, duplicates)


def skews_of(witnesses: Witnesses, origins: Mapping[int, Origin]) -> Skews:
    if not witnesses.tables:
        return {}
    records, placed, _ = _to_merge(concat(witnesses.tables), origins)
    return find_skews(records, placed) if len(records) else {}


def _to_merge(records: pa.Table, origins: Mapping[int, Origin]) -> tuple[pa.Table, Placed, pa.Table]:
    """The records that are to be merged, their places, and the duplicates that were left out."""
    records = with_periods_begun(without_superseded(with_all_counts(with_flows_protocols(records))))
    placed, inputs = place(records), records["input"].to_numpy()
    kinds = [origins.get(index, Origin()) for index in range(inputs.max() + 1)]
    mergeable = np.array([kind.mergeable for kind in kinds])[inputs]
    tool = np.array([kind.tool for kind in kinds])[inputs]
    views = _views(records, tool)
    if (readdressed := untranslated(records, placed, views, mergeable & ~placed.is_side)) is not None:
        records, placed = readdressed, place(readdressed)

    is_capture = tool == CAPTURE  # its packets have been counted once already
    may_lose_copies = np.array([kind.may_lose_copies for kind in kinds])[inputs]
    twice = find_twins(records, placed, views, may_lose_copies & ~lacks_source_port(records)) & ~is_capture
    if views.any():
        twice |= find_beaten(records, placed, ~twice, views, is_capture, tool)
    duplicates = (
        records.select(["input", "row"]).filter(twice).append_column("is_side", [placed.is_side[twice]])
    )
    if not (kept := mergeable & ~twice).all():
        records, placed = records.filter(kept), placed.take(kept)
    return records, placed, duplicates


def lacks_source_port(records: pa.Table) -> np.ndarray:
    """Parallel connections then look alike, as those of password guessing do."""
    if not records["src_port"].null_count:
        return np.zeros(len(records), bool)
    has_ports = np.isin(numbers(records, "protocol", TCP), PORT_PROTOCOLS)
    return np.asarray(has_ports & records["src_port"].is_null().to_numpy())


def _views(records: pa.Table, tool: np.ndarray) -> np.ndarray:
    """A number from zero for each tool and named exporter."""
    exporter = numbers(records, EXPORTER, 0) if EXPORTER in records.column_names else np.zeros_like(tool)
    if (tool == tool[0]).all() and (exporter == exporter[0]).all():
        return np.zeros_like(tool)
    return numbered(combine(tool, exporter))
