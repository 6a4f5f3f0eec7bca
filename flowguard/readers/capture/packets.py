"""The record that each packet becomes, and the reasons for which one is skipped."""

from dataclasses import dataclass

import numpy as np

NANOSECONDS = 1_000_000_000

STATUSES = 9
USED, NOT_IP, UNSUPPORTED_LINK, ENCRYPTED, CUT_SHORT, MALFORMED, TOO_DEEP, BAD_TIME, DUPLICATE = range(
    0, -STATUSES, -1
)

SKIP_REASONS = {
    NOT_IP: "not IP",
    UNSUPPORTED_LINK: "unsupported link type",
    ENCRYPTED: "encrypted 802.11",
    CUT_SHORT: "cut before the IP addresses",
    MALFORMED: "malformed header",
    TOO_DEEP: "nested too deeply",
    BAD_TIME: "impossible time",
    DUPLICATE: "duplicate",
}

WHOLE, FIRST_FRAGMENT, LATER_FRAGMENT = range(3)

# Set beside the TCP flags unless the snap length cut them off, so that unseen is not taken for none.
FLAGS_KNOWN = 0x100

KEY_FIELDS = [
    ("src_high", np.uint64),
    ("src_low", np.uint64),
    ("dst_high", np.uint64),
    ("dst_low", np.uint64),
    ("src_port", np.uint16),
    ("dst_port", np.uint16),
    ("protocol", np.uint8),
    ("one_way", np.bool_),  # an ICMP message of a type that has no reply
]

PACKET = np.dtype(
    [
        # From the decoder, about the innermost IP packet.
        *KEY_FIELDS,
        ("flags", np.uint16),
        ("datagram", np.uint64),  # what a fragment shares with its siblings; 0 if whole
        ("outer_datagram", np.uint64),  # the same for a tunnel that carries it
        ("sender_mac", np.int64),  # the sender's own hardware address; 0 if unknown, or it may be a router's
        ("identity", np.uint64),  # a hash of what stays the same along its way
        ("size", np.int64),  # bytes at the IP layer
        ("sequence", np.uint32),
        ("content", np.uint32),  # a hash of a naming service's datagram; 0 for any other, or if it is cut
        ("ip_at", np.int32),  # these four count from the frame's start
        ("transport_at", np.int32),
        ("payload_at", np.int32),
        ("ip_end", np.int32),
        ("fragment_size", np.int32),  # a fragment's bytes after its IP headers
        ("place", np.uint32),  # its interface, which the decoder hashes with its link addresses and tunnels
        ("ip_id", np.uint16),  # 0 in IPv6
        ("fragment", np.int8),
        ("depth", np.int8),  # IP headers found
        ("unrouted", np.bool_),  # its hop limit is still one that systems start with
        # From the container.
        ("status", np.int8),  # USED, or the reason to skip it
        ("time", np.int64),  # nanoseconds
        ("at", np.int32),  # the frame's place in its block
        ("captured", np.int32),
        ("wire", np.uint32),
        ("input", np.int32),
        ("link", np.uint16),
        # From the meter.
        ("rank", np.uint16),  # earlier packets in its flow, as far as this can count
        ("hash", np.uint32),
        ("flow", np.int64),  # flows are numbered as they begin
    ],
    align=True,
)


@dataclass(frozen=True)
class Block:
    """Some packets and their bytes. Both arrays are reused for the next block."""

    data: np.ndarray  # uint8
    packets: np.ndarray  # PACKET
