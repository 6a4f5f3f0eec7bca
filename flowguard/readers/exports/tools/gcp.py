"""Google Cloud's VPC flow logs."""

from flowguard.readers.exports.block import Block, Columns
from flowguard.readers.exports.counts import note_sampling
from flowguard.readers.exports.dialects import Dialect
from flowguard.readers.exports.hook import Hook

_FIELDS = {
    "start": "start_time",
    "end": "end_time",
    "src_ip": "connection.src_ip",
    "dst_ip": "connection.dest_ip",
    "src_port": "connection.src_port",
    "dst_port": "connection.dest_port",
    "protocol": "connection.protocol",
    "src_packets": "packets_sent",
    "src_bytes": "bytes_sent",
    "exporter": "reporter",  # between two machines, both report each direction
}


class GcpHook(Hook):
    def finish(self, block: Block, record: Columns) -> None:
        """No record says so, but these logs are always made from a sample of the packets."""
        note_sampling(block, "")


def _dialect(within: str) -> Dialect:
    columns = {role: within + name for role, name in _FIELDS.items()}
    return Dialect(
        "gcp-vpc",
        columns,
        signatures=[f"{within}connection.src_ip, {within}reporter"],
        hook=GcpHook(),
        bytes="payload",
        optional_keys=", ".join(columns.values()),
    )


DIALECTS = [_dialect("jsonPayload."), _dialect("")]  # a whole log entry, or its payload alone
