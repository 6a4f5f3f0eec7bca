"""The flows that the page holds. Its size does not grow with the flows of the scan."""

from collections import defaultdict
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard import addresses
from flowguard.reports.lines import as_text, concatenated, optional
from flowguard.reports.records import flow_records
from flowguard.reports.result import Result

FLAGGED_FLOWS, FLOWS_PER_INCIDENT, BENIGN_FLOWS = 20_000, 500, 10_000
FIELDS = (
    *("start", "src_ip", "src_port", "dst_ip", "dst_port", "protocol", "duration", "src_bytes", "dst_bytes"),
    *("verdict", "score", "application", "hostname", "row"),
)
COLUMNS = (*FIELDS, "said")
# What a flow's row says of its opening. It is cut short, or long paths could swell the page.
SAID = (
    *("http_method", "http_path", "http_status", "file_type", "tls_subject", "user"),
    *("smb_share", "smb_file", "ftp_file"),
)
SAID_LENGTH = 160

Row = list[Any]  # the values of COLUMNS


def incident_flows(result: Result) -> dict[str, list[Row]]:
    """By incident id, its first flows."""
    records = result.first_records(min(FLOWS_PER_INCIDENT, FLAGGED_FLOWS // max(len(result.incidents), 1)))
    shown = defaultdict(list)
    for incident, row in zip(records["incident"].to_pylist(), _rows(records), strict=True):
        shown[incident].append(row)
    return shown


def benign_flows(result: Result) -> list[Row]:
    """The earliest that were kept. Those of the hosts in cases and leads take the room first."""
    if not result.findings.kept.keep_all:
        return []
    named = [host for case in result.cases for host in case.hosts]
    named += [host for lead in result.leads for host in (lead.src_ip, lead.dst_ip)]
    hosts = addresses.from_text(pa.array(named, pa.string()))
    wanted: list[pa.Table] = []
    others: list[pa.Table] = []
    for flows in result.findings.reported():
        benign = np.asarray(flows["incident"].is_null())
        of_hosts = np.asarray(pc.or_(pc.is_in(flows["src_ip"], hosts), pc.is_in(flows["dst_ip"], hosts)))
        for kept, chosen in ((wanted, benign & of_hosts), (others, benign & ~of_hosts)):
            room = BENIGN_FLOWS - sum(map(len, kept))
            kept.append(flows.take(np.flatnonzero(chosen)[:room]))
        if sum(map(len, wanted if named else others)) == BENIGN_FLOWS:
            break
    if not wanted:
        return []
    return _rows(flow_records(pa.concat_tables(wanted + others)[:BENIGN_FLOWS], result.paths))


def _rows(records: pa.Table) -> list[Row]:
    columns = [as_text(records[name]) if name == "start" else records[name] for name in FIELDS]
    return list(map(list, zip(*(column.to_pylist() for column in [*columns, _said(records)]), strict=True)))


def _said(records: pa.Table) -> pa.ChunkedArray:
    words = [optional([" ", records[name].cast(pa.string())]) for name in SAID]
    said = pc.utf8_ltrim(concatenated([pa.repeat("", len(records)), *chain(*words)]), " ")
    return pc.if_else(
        pc.greater(pc.utf8_length(said), SAID_LENGTH),
        concatenated([pc.utf8_slice_codeunits(said, 0, SAID_LENGTH), "…"]),
        said,
    )
