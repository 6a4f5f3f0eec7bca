"""Packetbeat's flow events, under the Elastic Common Schema's names."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.readers.exports import values
from flowguard.readers.exports.block import NOT_A_FLOW, Block
from flowguard.readers.exports.dialects import Dialect
from flowguard.readers.exports.hook import Hook


class PacketbeatHook(Hook):
    def select_rows(self, block: Block) -> None:
        block.skip(NOT_A_FLOW, values.mask(block.text("final").is_null()))

    def interim(self, block: Block) -> np.ndarray:
        return values.mask(pc.is_in(pc.ascii_lower(block.text("final")), pa.array(["false", "0"])))


PACKETBEAT = Dialect(
    "packetbeat",
    {
        "start": "event.start",
        "end": "event.end",
        "duration_ns": "event.duration",
        "src_ip": "source.ip",
        "dst_ip": "destination.ip",
        "src_port": "source.port",
        "dst_port": "destination.port",
        "protocol": "network.transport",
        "src_packets": "source.packets",
        "src_bytes": "source.bytes",
        "dst_packets": "destination.packets",
        "dst_bytes": "destination.bytes",
        "final": "flow.final",
    },
    signatures=["flow.final, event.start, source.packets"],
    hook=PacketbeatHook(),
    bytes="frame",
    optional_keys="destination.packets, destination.bytes",
)
DIALECTS = [PACKETBEAT]
