"""Azure's flow logs, of network security groups (NSG) and of virtual networks (VNet)."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.readers.exports import counts, periods, values
from flowguard.readers.exports.block import NO_COUNTS, Block, Columns
from flowguard.readers.exports.dialects import Dialect, Layout
from flowguard.readers.exports.hook import Hook

_STAGES = {"B": periods.BEGINS, "C": periods.CONTINUES, "E": periods.ENDS}


class AzureHook(Hook):
    def respelled(self, block: Block, role: str, cells: pa.Array) -> pa.Array:
        if role == "protocol" and values.is_text(cells):
            return pc.if_else(pc.equal(cells, "T"), "6", pc.if_else(pc.equal(cells, "U"), "17", cells))
        return cells

    def correct_counts(self, block: Block, record: Columns) -> None:
        """Only a flow's later records have counts, each of the time since the one before."""
        denied, uncounted = _denied(block), counts.nothing_counted(record)
        counts.count_as_unknown(record, uncounted)
        counts.count_as_blocked(record, denied & uncounted)
        stages = np.where(denied, np.nan, values.by_value(block.raw("state"), _STAGES.get)[0])
        block.skip(NO_COUNTS, uncounted & (stages > periods.BEGINS))
        record[periods.STAGE] = values.to_array(stages, pa.int8())


def _denied(block: Block) -> np.ndarray:
    """A virtual network's log has no decision, but a state for it."""
    return values.mask(pc.equal(block.text("decision" if "decision" in block else "state"), "D"))


_ENDS = {"time": 0, "src_ip": 1, "dst_ip": 2, "src_port": 3, "dst_port": 4, "protocol": 5, "direction": 6}
_COUNTS = {"src_packets": 9, "src_bytes": 10, "dst_packets": 11, "dst_bytes": 12}
_TUPLE = r"^\d+,[^,]*,[^,]*,\d*,\d*,"
NSG = Dialect(
    "azure-nsg",
    {
        "start": "time",
        **{role: role for role in ("src_ip", "dst_ip", "src_port", "dst_port", "protocol", *_COUNTS)},
        "decision": "decision",
        "state": "state",
        "exporter": "direction",  # between two machines, a flow is logged going out and again coming in
    },
    hook=AzureHook(),
    bytes="frame",
    may_lack_counts=True,
    layouts=[
        Layout(_TUPLE + "[TU],[IO],[AD],", _ENDS | {"decision": 7, "state": 8} | _COUNTS, width=13),
        Layout(_TUPLE + "[TU],[IO],", _ENDS | {"decision": 7}, width=8),  # version 1
    ],
    listed_in={r'"category"\s*:\s*"NetworkSecurityGroupFlowEvent"': "flowTuples"},
)
VNET = NSG.variant(
    "azure-vnet",
    {},
    layouts=[Layout(_TUPLE + r"\d+,[IO],[BCED],", _ENDS | {"state": 7} | _COUNTS, width=13)],
    listed_in={r'"category"\s*:\s*"FlowLogFlowEvent"': "flowTuples"},
)
DIALECTS = [NSG, VNET]
