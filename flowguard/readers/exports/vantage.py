"""Columns that tell where a record was made: its exporter, and what a NAT there made of its destination.

Any tool may have them, and they are needed only until the records are joined.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard import addresses
from flowguard.flows import FIELD_PREFIX
from flowguard.protocols.ip import PORT_PROTOCOLS
from flowguard.readers.exports import values
from flowguard.readers.exports.block import Export
from flowguard.readers.exports.dialects import simplified, split_names
from flowguard.runtime.hashing import text_keys

EXPORTER = "exporter"  # a column of the records: a hash of the exporter's name
_NAMES = {
    EXPORTER: """ra, routerIP, ip4_router, ip6_router, interface-id, sampler_address, exporter, exporter_ip,
        exporter_address, exporterIPv4Address, peer_ip_src, sensor""",
    "translated_ip": """dst4_xlt_ip, dstXIP, xda, postNATDestinationIPv4Address, post_nat_dst_ipv4_addr,
        post_nat_ip_dst""",
    "translated_port": """dst_xlt_port, dstXPort, xdp, postNAPTDestinationTransportPort,
        post_napt_dst_transport_port, post_nat_port_dst""",
}


@dataclass(frozen=True)
class Vantage:
    export: Export  # it reads these columns along with the fields that are kept
    columns: dict[str, str]  # a key of _NAMES -> its column in that export's records

    @classmethod
    def of(cls, export: Export, names: Sequence[str]) -> "Vantage":
        """`names` are the file's columns."""
        present = {simplified(name): name for name in names} if export.mergeable else {}
        fields, columns = dict(export.fields), {}
        for role, spellings in _NAMES.items():
            found = [present[name] for name in map(simplified, split_names(spellings)) if name in present]
            if present and role in export.columns:  # the dialect has a name of its own for it
                found = list(export.columns[role].names)
            if found:
                columns[role] = fields.setdefault(found[0], role)
        return cls(replace(export, fields=fields), columns)

    def apply(self, records: pa.Table) -> pa.Table:
        """The records with their exporter, and with the destination that their packets reached."""
        read = {role: records[name] for role, name in self.columns.items() if name in records.column_names}
        records = records.drop_columns(
            [self.columns[role] for role in read if not self.columns[role].startswith(FIELD_PREFIX)]
        )
        if EXPORTER in read:
            names = text_keys(read[EXPORTER].cast(pa.string()))
            records = records.append_column(EXPORTER, pa.array(names.view(np.int64)))
        if "translated_ip" in read:
            records = _translated(records, read["translated_ip"], read.get("translated_port"))
        return records


def _translated(records: pa.Table, ip: pa.ChunkedArray, port: pa.ChunkedArray | None) -> pa.Table:
    """A record's source is from before the translation, so both directions then name the real hosts."""
    reached = addresses.from_text(ip)
    # Zeros mean no translation, and some exporters repeat the router's public address in a reply's record.
    inward = addresses.within(addresses.halves(reached), addresses.PRIVATE_NETWORKS)
    columns = dict(zip(records.column_names, records.columns, strict=True))
    columns["dst_ip"] = pc.if_else(inward, reached, records["dst_ip"])
    if port is not None:
        number = values.numbers(port.combine_chunks(), whole=True)[0]
        has_ports = np.isin(values.floats(records["protocol"].combine_chunks()), PORT_PROTOCOLS)
        stated = inward & has_ports & (number > 0) & (number <= 0xFFFF)
        ports = np.where(stated, number, 0).astype(np.uint16)
        columns["dst_port"] = pc.if_else(stated, ports, records["dst_port"])
    return pa.table(columns)
