"""Google Cloud's VPC flow logs and firewall logs."""

import pyarrow.compute as pc

from flowguard.readers.exports import values
from flowguard.readers.exports.block import Block, Columns
from flowguard.readers.exports.counts import count_as_blocked, note_sampling
from flowguard.readers.exports.dialects import KEY_ROLES, Dialect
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


class GcpFirewallHook(Hook):
    def correct_counts(self, block: Block, record: Columns) -> None:
        count_as_blocked(record, values.mask(pc.equal(block.text("action"), "DENIED")))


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


_FIREWALL_FIELDS = {role: f"jsonPayload.{_FIELDS[role]}" for role in KEY_ROLES}
FIREWALL = Dialect(
    "gcp-firewall",
    _FIREWALL_FIELDS | {"start": "timestamp", "action": "jsonPayload.disposition"},
    signatures=["jsonPayload.connection.src_ip, jsonPayload.disposition, !jsonPayload.reporter"],
    required=["dst_port", "protocol"],
    hook=GcpFirewallHook(),
    may_lack_counts=True,
    optional_keys=", ".join(_FIREWALL_FIELDS.values()),
)
DIALECTS = [_dialect("jsonPayload."), _dialect(""), FIREWALL]  # a whole log entry, or its payload alone
