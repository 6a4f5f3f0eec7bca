"""Community ID, version 1 (github.com/corelight/community-id-spec), for whole columns.

A flow's tuple fits in one SHA-1 block, so the hash runs on arrays, one lane per flow.
"""

import base64

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard import addresses
from flowguard.flows import numbers
from flowguard.protocols.ip import ICMP, ICMP_REPLIES, ICMPV6, SCTP, TCP, UDP

LANES = 1 << 14  # flows hashed at a time, so that the working arrays stay in cache
INITIAL = (0x67452301, 0xEFCDAB89, 0x98BADCFE, 0x10325476, 0xC3D2E1F0)
ROUND_CONSTANTS = (0x5A827999, 0x6ED9EBA1, 0x8F1BBCDC, 0xCA62C1D6)

# For a protocol and an ICMP type, the type that pairs with it, or -1.
_PAIRED = np.full((256, 256), -1)
for _protocol, _pairs in ICMP_REPLIES.items():
    _PAIRED[_protocol, list(_pairs)] = list(_pairs.values())
    _PAIRED[_protocol, list(_pairs.values())] = list(_pairs)


def community_ids(flows: pa.Table, seed: int = 0) -> pa.Array:
    """Each flow's id, or null where the flow lacks a part of its tuple."""
    protocol = numbers(flows, "protocol", 0)
    ported = np.isin(protocol, (TCP, UDP, SCTP, ICMP, ICMPV6))
    present = {
        name: np.asarray(flows[name].is_valid())
        for name in ("src_ip", "dst_ip", "protocol", "src_port", "dst_port")
    }
    known = present["src_ip"] & present["dst_ip"] & present["protocol"]
    known &= ~ported | (present["src_port"] & present["dst_port"])
    if not known.any():
        return pa.nulls(len(flows), pa.string())

    blocks = _blocks(flows, protocol, ported, seed)
    digests = np.zeros((len(flows), 21), np.uint8)  # a zero byte completes base64's last group
    for offset in range(0, len(flows), LANES):
        words = np.ascontiguousarray(blocks[offset : offset + LANES].view(">u4").T, np.uint32)
        digests[offset : offset + LANES, :20] = np.ascontiguousarray(_sha1(words).T, ">u4").view(np.uint8)
    text = np.empty((len(flows), 30), np.uint8)
    text[:, 2:] = np.frombuffer(base64.b64encode(digests.data), np.uint8).reshape(-1, 28)
    text[:, [0, 1, 29]] = list(b"1:=")
    return pc.if_else(known, fixed_text(text), None)


def fixed_text(characters: np.ndarray) -> pa.Array:
    """ASCII bytes [rows, width] as strings."""
    rows, width = characters.shape
    offsets = np.arange(rows + 1, dtype=np.int32) * np.int32(width)
    return pa.Array.from_buffers(pa.string(), rows, [None, pa.py_buffer(offsets), pa.py_buffer(characters)])


def _blocks(flows: pa.Table, protocol: np.ndarray, ported: np.ndarray, seed: int) -> np.ndarray:
    """The padded SHA-1 block of each flow's tuple, smaller end first: uint8 [flows, 64]."""
    source, target = addresses.halves(flows["src_ip"]), addresses.halves(flows["dst_ip"])
    src_port, dst_port = numbers(flows, "src_port", 0), numbers(flows, "dst_port", 0)
    paired = _PAIRED[protocol, src_port & 0xFF]
    dst_port = np.where(paired >= 0, paired, dst_port)
    one_way = ((protocol == ICMP) | (protocol == ICMPV6)) & (paired < 0)
    turn = src_port > dst_port
    for half in (1, 0):
        turn = (source[:, half] > target[:, half]) | ((source[:, half] == target[:, half]) & turn)
    turn &= ~one_way

    ends = np.where(turn[:, None], np.hstack([target, source]), np.hstack([source, target]))
    ports = np.where(turn, dst_port << 16 | src_port, src_port << 16 | dst_port)
    # Protocol, a zero byte, the ports if there are any, then the 1 bit that starts SHA-1's padding.
    tail = protocol.astype(np.uint64) << 56 | np.where(ported, ports << 16 | 0x8000, 0x80 << 40).astype(
        np.uint64
    )
    ipv4 = addresses.is_ipv4(source) & addresses.is_ipv4(target)
    body = np.zeros((len(flows), 5), ">u8")
    body[:, 0], body[:, 1] = ends[:, 1] << 32 | ends[:, 3] & 0xFFFFFFFF, tail
    body[~ipv4] = np.column_stack([ends[~ipv4], tail[~ipv4]])

    blocks = np.zeros((len(flows), 64), np.uint8)
    blocks.view(">u2")[:, 0] = seed
    blocks[:, 2:42] = body.view(np.uint8)
    blocks.view(">u2")[:, -1] = 8 * (4 + np.where(ipv4, 8, 32) + 4 * ported)
    return blocks


def _sha1(block: np.ndarray) -> np.ndarray:
    """FIPS 180-4, section 6.1.3, on one block per lane: uint32 [16, lanes] to [5, lanes]."""
    a, b, c, d, e = (np.full(block.shape[1], value, np.uint32) for value in INITIAL)
    for step in range(80):
        word = block[step % 16]
        if step >= 16:
            for back in (3, 8, 14):
                word ^= block[(step - back) % 16]
            word[:] = _rotated(word, 1)
        if step < 20:
            e += d ^ (b & (c ^ d))
        elif 40 <= step < 60:
            e += (b & c) | (d & (b | c))
        else:
            e += b ^ c ^ d
        e += _rotated(a, 5)
        e += word
        e += ROUND_CONSTANTS[step // 20]
        a, b, c, d, e = e, a, _rotated(b, 30), c, d
    return np.stack([a, b, c, d, e]) + np.array(INITIAL, np.uint32)[:, None]


def _rotated(words: np.ndarray, bits: int) -> np.ndarray:
    result = words << bits
    result |= words >> 32 - bits
    return result
