"""pmacct's print plugin, as CSV or JSON."""

from flowguard.readers.exports.any_table import ANY_TABLE

PMACCT = ANY_TABLE.variant(
    "pmacct",
    {
        "start": "timestamp_start, timestamp_min, timestamp_arrival, stamp_inserted",
        "end": "timestamp_end, timestamp_max",
    },
    signatures=[
        f"{source}, packets, bytes, {time}"
        for source in ("SRC_IP", "ip_src")
        for time in ("timestamp_start", "timestamp_min", "timestamp_arrival", "stamp_inserted")
    ],
    writes_local_time=True,
)
DIALECTS = [PMACCT]
