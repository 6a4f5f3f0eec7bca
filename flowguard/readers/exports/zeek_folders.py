"""Zeek writes a folder of logs: conn.log has the flows, dns.log adds to them, and no other is needed."""

import re
from collections.abc import Sequence
from pathlib import Path

from flowguard.readers.sources import Source

_TSV_LOG = re.compile(rb"^#path\t(\w+)", re.MULTILINE)
_JSON_LOG = re.compile(rb'\{[^\n]{0,200}"(ts|name)":')


def companions(sources: Sequence[Source]) -> dict[int, int]:
    """For each Zeek log that is no conn.log, by index, the conn.log that it belongs with."""
    connections = {Path(source.report.path): source.index for source in sources if _is_conn_log(source)}
    in_folder = {path.parent: index for path, index in reversed(connections.items())}
    found = {}
    for source in sources:
        path = Path(source.report.path)
        if path in connections or not connections:
            continue
        if _is_dns_log(source):
            namesake = path.with_name(path.name.replace("dns", "conn"))
            found[source.index] = connections.get(
                namesake, in_folder.get(path.parent, min(connections.values()))
            )
        elif path.parent in in_folder and _is_log(source):
            found[source.index] = in_folder[path.parent]
    return found


def _is_log(source: Source) -> bool:
    is_json = ".log" in Path(source.report.path).name and _JSON_LOG.match(source.head)
    return bool(is_json or _TSV_LOG.search(source.head[:500]))


def _is_conn_log(source: Source) -> bool:
    return b"orig_ip_bytes" in source.head[:4000]


def _is_dns_log(source: Source) -> bool:
    return b"trans_id" in source.head[:4000]
