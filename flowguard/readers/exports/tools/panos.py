"""Palo Alto's traffic log: the firewall's CSV export, and the cloud log service's records."""

import numpy as np
import pyarrow.compute as pc

from flowguard.readers.exports import values
from flowguard.readers.exports.any_table import ANY_TABLE
from flowguard.readers.exports.block import Block
from flowguard.readers.exports.unknown_tool import UnknownToolHook


class PanOsHook(UnknownToolHook):
    def interim(self, block: Block) -> np.ndarray | None:
        """A rule may log a session at its start as well as at its end."""
        starts = values.mask(pc.equal(pc.ascii_lower(block.text("subtype")), "start"))
        return starts if "subtype" in block else None


PAN_OS = ANY_TABLE.variant(
    "pan-os",
    {
        "subtype": "Threat/Content Type, Subtype",
        "flags": "",  # its "Flags" describe the session, and are not TCP's
    },
    signatures=["Session End Reason, Bytes Sent", "Session ID, Repeat Count, Bytes Sent"],
    hook=PanOsHook(),
    bytes="frame",
)
DIALECTS = [PAN_OS]
