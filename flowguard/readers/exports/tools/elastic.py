"""Elastic's documents of FortiGate, PAN-OS and Google Cloud, which may share one index.

They have the Elastic Common Schema's names, but each keeps its own product's meaning.
"""

import numpy as np
import pyarrow.compute as pc

from flowguard.flows import MICROSECONDS
from flowguard.readers.exports import counts, values
from flowguard.readers.exports.block import NOT_A_FLOW, Block, Columns
from flowguard.readers.exports.hook import Hook
from flowguard.readers.exports.tools import fortigate, panos
from flowguard.readers.exports.tools.packetbeat import PACKETBEAT

# The roles of keys that only one product's documents have.
_PRODUCTS = {
    "fortigate": "fortinet.firewall.type",
    "pan-os": "panw.panos.sub_type",
    "gcp": "gcp.vpcflow.reporter",
}


class ElasticHook(Hook):
    def select_rows(self, block: Block) -> None:
        block.skip(NOT_A_FLOW, values.mask(pc.not_equal(block.text("fortigate"), "traffic")))
        block.skip(NOT_A_FLOW, fortigate.is_transaction(block))

    def interim(self, block: Block) -> np.ndarray:
        so_far = _is_of(block, "fortigate") & fortigate.is_so_far(block)
        return np.asarray(so_far | values.mask(pc.equal(block.text("pan-os"), "start")))

    def correct_counts(self, block: Block, record: Columns) -> None:
        fortigate.correct_zeros(block, record, _is_of(block, "fortigate"))
        panos.correct_zeros(record, _is_of(block, "pan-os"))

    def byte_layer(self, block: Block, record: Columns, ipv6: np.ndarray) -> np.ndarray:
        return np.select([_is_of(block, "pan-os"), _is_of(block, "gcp")], ["frame", "payload"], "ip")

    def finish(self, block: Block, record: Columns) -> None:
        """FortiGate's `event.start` is when it wrote the record, at the session's end."""
        elapsed = np.nan_to_num(record["duration"]) * _is_of(block, "fortigate")
        record["start"] -= np.round(elapsed * MICROSECONDS)
        if _is_of(block, "gcp").any():
            counts.note_sampling(block, "")


def _is_of(block: Block, product: str) -> np.ndarray:
    return values.mask(block.text(product).is_valid())


_COLUMNS = _PRODUCTS | {
    "start": "event.start, @timestamp",
    "protocol": "network.iana_number, network.transport",
    "final": "",
    "kind": "event.code",
    "action": "event.action",
    "subtype": "fortinet.firewall.subtype",
    "session": "fortinet.firewall.sessionid",
    "exporter": "gcp.vpcflow.reporter, observer.serial_number",
    "translated_ip": "destination.nat.ip",
    "translated_port": "destination.nat.port",
}
ELASTIC = PACKETBEAT.variant(
    "elastic",
    _COLUMNS,
    signatures=[f"source.ip, {key}" for key in _PRODUCTS.values()],
    hook=ElasticHook(),
    optional_keys=", ".join([PACKETBEAT.optional_keys, *filter(None, _COLUMNS.values())]),
)
DIALECTS = [ELASTIC]
