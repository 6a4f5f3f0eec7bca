"""Community ID, version 1 (github.com/corelight/community-id-spec), for whole columns."""

import base64
from hashlib import sha1

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard import addresses
from flowguard.flows import numbers
from flowguard.protocols.ip import ICMP, ICMP_REPLIES, ICMPV6, SCTP, TCP, UDP
from flowguard.reports.lines import fixed_width_text

# For a protocol and an ICMP type, the type that pairs with it, or -1.
_PAIRED = np.full((256, 256), -1)
for _protocol, _pairs in ICMP_REPLIES.items():
    _PAIRED[_protocol, list(_pairs)] = list(_pairs.values())
    _PAIRED[_protocol, list(_pairs.values())] = list(_pairs)


def community_ids(flows: pa.Table, seed: int = 0) -> pa.Array:
    """Each flow's id, or null where the flow lacks a part of its tuple."""
    protocol = numbers(flows, "protocol", -1)
    source, target = addresses.halves(flows["src_ip"]), addresses.halves(flows["dst_ip"])
    src_port, dst_port = numbers(flows, "src_port", -1), numbers(flows, "dst_port", -1)
    has_ports = np.isin(protocol, (TCP, UDP, SCTP, ICMP, ICMPV6))
    known = np.asarray(pc.and_(flows["src_ip"].is_valid(), flows["dst_ip"].is_valid())) & (protocol >= 0)
    known &= ~has_ports | ((src_port >= 0) & (dst_port >= 0))

    # The smaller end comes first, except in an ICMP message that has no reply.
    paired = _PAIRED[protocol, src_port & 0xFF]
    dst_port = np.where(paired >= 0, paired, dst_port)
    swap = src_port > dst_port
    for half in (1, 0):
        swap = (source[:, half] > target[:, half]) | ((source[:, half] == target[:, half]) & swap)
    swap &= ~np.isin(protocol, (ICMP, ICMPV6)) | (paired >= 0)
    ends = np.where(swap[:, None], np.hstack([target, source]), np.hstack([source, target]))
    ports = np.where(swap, dst_port << 16 | src_port, src_port << 16 | dst_port)

    # The seed in bytes 0-1, the addresses in 2-17 and 18-33, the protocol and a zero, the ports in 36-39.
    fields = ((np.full(len(flows), seed), ">u2"), (ends, ">u8"), (protocol << 8, ">u2"), (ports, ">u4"))
    tuples = np.hstack([np.c_[values].astype(kind).view(np.uint8) for values, kind in fields])
    ipv4 = addresses.is_ipv4(source) & addresses.is_ipv4(target)
    digests = np.zeros((len(flows), 21), np.uint8)  # a zero byte completes base64's last group
    for family, used in ((ipv4, np.r_[:2, 14:18, 30:40]), (~ipv4, np.r_[:40])):
        for rows, columns in ((known & family & has_ports, used), (known & family & ~has_ports, used[:-4])):
            digests[rows, :20] = _sha1(tuples.compress(rows, axis=0).take(columns, axis=1))

    text = np.empty((len(flows), 30), np.uint8)
    text[:, 2:] = np.frombuffer(base64.b64encode(digests.data), np.uint8).reshape(-1, 28)
    text[:, [0, 1, 29]] = list(b"1:=")
    return pc.if_else(known, fixed_width_text(text.data, 30), None)


def _sha1(messages: np.ndarray) -> np.ndarray:
    """The digest of each row of bytes."""
    digests = [sha1(message).digest() for message in messages.view(f"V{messages.shape[1]}").ravel().tolist()]
    return np.frombuffer(b"".join(digests), np.uint8).reshape(-1, 20)
