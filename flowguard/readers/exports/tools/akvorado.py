"""Akvorado's `flows` table, as ClickHouse exports it."""

from flowguard.readers.exports.any_table import ANY_TABLE

AKVORADO = ANY_TABLE.variant(
    "akvorado",
    {
        "start": "TimeReceived",
        "translated_ip": "DstAddrNAT",
        "translated_port": "DstPortNAT",
    },
    signatures=["TimeReceived, ExporterAddress, SrcAddr"],
    command="SELECT * FROM flows FORMAT CSVWithNames",
)
DIALECTS = [AKVORADO]
