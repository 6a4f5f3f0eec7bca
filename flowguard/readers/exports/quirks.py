"""What one tool does that column names and units cannot express."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.flows import DNS_NAME_PREFIX
from flowguard.readers.exports import values
from flowguard.readers.exports.cells import Cells
from flowguard.readers.exports.counts import Columns

QUESTION = "dns_prefix"  # only a dns.log row has this column filled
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
    cells.skip("not a flow event", ~flow & ~netflow)
    if flow.any() or netflow.any():
        logs_flows = cells.export.habits.setdefault("logs flows", bool(flow.any()))
        cells.skip("netflow event that repeats a flow event", netflow & bool(logs_flows or flow.any()))


def finish(cells: Cells, record: Columns) -> None:
    name = cells.export.dialect.name
    if name == "zeek" and "duration" in cells:  # which leaves a duration of zero unset
        unset = np.isnan(record["duration"]) & ~cells.impossible.get("duration", np.False_)
        record["duration"][unset] = 0
    if name == "eve":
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
        QUESTION: pc.utf8_slice_codeunits(pc.utf8_lower(name.fill_null("")), 0, DNS_NAME_PREFIX),
        "dns_failures": (cells.number("dns_code") > 0).astype(float),
    }
