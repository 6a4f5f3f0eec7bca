"""What one tool does that column names and units cannot express."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.protocols.name_shapes import NAME_PREFIX
from flowguard.readers.exports import values
from flowguard.readers.exports.cells import Cells
from flowguard.readers.exports.counts import Columns

QUESTION = "dns_prefix"  # filled only in a note: a record that describes a flow and is no part of it
_NAMING_EVENTS = ["dns", "tls", "http"]
_DNS_PORTS = (53, 5353, 5355)
_HALF_DAY_CLOCK = (
    "the times may be on a 12-hour clock without AM or PM; they are taken as written, "
    "so an afternoon can show as early morning"
)


def select_rows(cells: Cells) -> None:
    """Suricata logs many kinds of event, and can log each flow twice: as `flow`, and as two `netflow`s."""
    if "event" not in cells:
        return
    event = pc.ascii_lower(cells.text("event"))
    flow, netflow = (values.mask(pc.equal(event, kind)) for kind in ("flow", "netflow"))
    naming = values.mask(pc.is_in(event, pa.array(_NAMING_EVENTS))) & values.mask(
        cells.raw("hostname").is_valid()
    )
    cells.skip("not a flow event", ~flow & ~netflow)
    cells.notes = naming
    if flow.any() or netflow.any():
        logs_flows = cells.export.habits.setdefault("logs flows", bool(flow.any()))
        cells.skip("netflow event that repeats a flow event", netflow & bool(logs_flows or flow.any()))


def _add_event_notes(cells: Cells, record: Columns) -> None:
    """DNS, TLS and HTTP events are no flows, but tell their flows' names as a row of dns.log does."""
    logged = cells.export.clock.read(cells.raw("logged"))[0]
    cells.notes &= ~np.isnan(logged) & values.mask(
        pc.and_(record["src_ip"].is_valid(), record["dst_ip"].is_valid())
    )
    record["start"] = np.where(cells.notes, logged + 1, record["start"])
    asks = pc.equal(cells.text("dns_type"), "query").fill_null(False)
    record[QUESTION] = pc.if_else(cells.notes, _prefix(pc.if_else(asks, record["hostname"], None)), None)
    failed = values.mask(pc.not_equal(cells.text("dns_code"), "NOERROR"))
    record["dns_failures"] = np.where(cells.notes, failed, np.nan)


def _prefix(name: pa.Array) -> pa.Array:
    return pc.utf8_slice_codeunits(name.fill_null(""), 0, NAME_PREFIX)


def finish(cells: Cells, record: Columns) -> None:
    name = cells.export.dialect.name
    if name == "zeek" and "duration" in cells:  # which leaves a duration of zero unset
        unset = np.isnan(record["duration"]) & ~cells.impossible.get("duration", np.False_)
        record["duration"][unset] = 0
    if cells.notes.any():
        _add_event_notes(cells, record)
    if name == "eve" and "application" in record:
        record["application"] = pc.if_else(
            pc.equal(record["application"], "failed"), None, record["application"]
        )
    if name == "cicflowmeter" and "start" in cells and "clock" not in cells.export.habits:
        text = cells.export.habits["clock"] = cells.text("start")[:10_000]
        if pc.all(pc.match_substring_regex(text, r"/\d{4} (0?[1-9]|1[0-2]):[\d:]+$")).as_py():
            cells.notices.append(_HALF_DAY_CLOCK)


def dns_question(cells: Cells, record: Columns) -> Columns:
    """A row of Zeek's dns.log, as a record without packets that finds its flow when records are joined."""
    # Zeek logs NetBIOS names there too, which a capture does not count as DNS.
    cells.skip("not DNS", ~np.isin(record["dst_port"], _DNS_PORTS) & ~np.isin(record["src_port"], _DNS_PORTS))
    name = record.get("hostname", pa.nulls(cells.count, pa.string()))
    return record | {
        "start": record["start"] + 1,  # just after the flow that it opens
        QUESTION: _prefix(name),
        "dns_failures": (cells.number("dns_code") > 0).astype(float),
    }
