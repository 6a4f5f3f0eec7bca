"""AWS VPC flow logs."""

import numpy as np
import pyarrow.compute as pc

from flowguard.protocols.ip import ACK, FIN, PSH
from flowguard.readers.exports import values
from flowguard.readers.exports.block import NO_TRAFFIC, Block, Columns, Pair
from flowguard.readers.exports.dialects import Dialect
from flowguard.readers.exports.hook import Hook
from flowguard.readers.exports.tcp_flags import sent_data

_SKIPPED = "AWS left out some records (SKIPDATA), so flows of those periods are missing"


class AwsHook(Hook):
    def select_rows(self, block: Block) -> None:
        status = block.text("status")
        block.skip(NO_TRAFFIC, values.mask(pc.equal(status, "NODATA")))
        if pc.any(pc.equal(status, "SKIPDATA")).as_py():
            block.notices.append(_SKIPPED)

    def tcp_flags(self, block: Block, record: Columns, stated: Pair | None) -> Pair | None:
        """AWS logs ACK only beside SYN, and PSH never."""
        if not stated:
            return None
        src, dst = stated
        bits = np.nan_to_num(src).astype(int)
        implied = np.where(sent_data(record), PSH | ACK, 0) | np.where((bits == 0) | (bits & FIN > 0), ACK, 0)
        return np.where(np.isnan(src), src, bits | implied), dst


_DEFAULT = """version account-id interface-id srcaddr dstaddr srcport dstport protocol packets bytes start end
    action log-status"""
_DEFAULT_ROW = r"\d\d?,(\d+|unknown),eni-\w+,([^,]*,){9}(ACCEPT|REJECT|-),[A-Z]+"
_VERSION_3 = "vpc-id subnet-id instance-id tcp-flags type pkt-srcaddr pkt-dstaddr"
_VERSION_3_ROW = r"(vpc-\w+|-),(subnet-\w+|-),[^,]*,(\d+|-),(IPv[46]|EFA|-)(,[\da-f.:-]+){2}"
VPC = Dialect(
    "aws-vpc",
    {
        "start": "start",
        "end": "end",
        # Behind a gateway or a secondary address, the plain columns hold the interface's address.
        "src_ip": "pkt-srcaddr, srcaddr",
        "dst_ip": "pkt-dstaddr, dstaddr",
        "src_port": "srcport",
        "dst_port": "dstport",
        "protocol": "protocol",
        "src_packets": "packets",
        "src_bytes": "bytes",
        "flags": "tcp-flags",
        "status": "log-status",
    },
    signatures=[
        "srcaddr, log-status",
        "srcaddr, interface-id",
        "srcaddr, account-id",
        "srcaddr, vpc-id",
        "pkt-srcaddr",
    ],
    hook=AwsHook(),
    headerless={
        # The fields in the order of AWS's list, up to those of version 3 or only the default ones.
        rf"{_DEFAULT_ROW},{_VERSION_3_ROW}(,.*)?": f"{_DEFAULT} {_VERSION_3} ...",
        rf"{_DEFAULT_ROW}(,.*)?": f"{_DEFAULT} ...",
        # The order of the example in AWS's guide.
        r"\d,vpc-\w+,subnet-\w+,[^,]*,eni-\w+,\d+,(IPv.|-),([^,]*,){11}(ACCEPT|REJECT|-),[\d-]+,[A-Z]+": """
            version vpc-id subnet-id instance-id interface-id account-id type srcaddr dstaddr srcport dstport
            pkt-srcaddr pkt-dstaddr protocol bytes packets start end action tcp-flags log-status""",
    },
)
DIALECTS = [VPC]
