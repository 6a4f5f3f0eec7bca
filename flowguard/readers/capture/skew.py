"""How far apart two captures' clocks are, told from the packets of the conversations that they share."""

import numpy as np

from flowguard.protocols.ip import ACK, FIN, ICMP, ICMPV6, RST, SYN, TCP, UDP
from flowguard.readers.capture.packets import NANOSECONDS, USED, WHOLE
from flowguard.runtime.hashing import combine, mix

MAX_SKEW = 30 * NANOSECONDS

_JITTER = NANOSECONDS // 200  # between two recordings of one packet
_QUICK_REPLY = NANOSECONDS // 10_000
_SLOW_REPLY = NANOSECONDS // 2  # the quickest of many replies never takes so long
_ENOUGH = 8  # packets, where fewer could agree by chance
_FEW = 3
_NEARLY_ALL = 0.8
_DNS_PORT, _DNS_RESPONSE = 53, 0x8000
_RESET_NUMBERS = 1 << 32  # apart from sequence numbers
_ECHO_REQUESTS, _ECHO_REPLIES = (8, 128), (0, 129)

MARK = np.dtype(
    [
        ("time", np.int64),
        ("identity", np.uint64),
        ("way", np.uint64),  # its direction of its conversation
        ("way_back", np.uint64),
        ("asks", np.uint64),  # equal to `answers` in the packet that answers it; 0 if none need
        ("answers", np.uint64),
        ("ip_id", np.uint16),
        ("opens", np.bool_),  # a client's request
    ]
)


def marks(data: np.ndarray, packets: np.ndarray) -> np.ndarray:
    """TCP's acknowledgements, DNS responses and echo replies each name the packet that caused them."""
    packets = packets[(packets["status"] == USED) & (packets["fragment"] == WHOLE)]
    protocol, flags, kind = packets["protocol"], packets["flags"], packets["src_port"]
    is_icmp = (protocol == ICMP) | (protocol == ICMPV6)
    src, dst = (
        combine(packets[f"{end}_high"], packets[f"{end}_low"], packets[f"{end}_port"] * ~is_icmp, protocol)
        for end in ("src", "dst")
    )
    whole = packets["transport_at"] + np.where(is_icmp, 8, 12) <= packets["ip_end"]
    header = data.take((packets["at"] + packets["transport_at"])[:, None] + np.arange(12), mode="clip")
    words = header.view(">u4").astype(np.int64)
    word = words[:, 2]  # TCP's acknowledgement, or DNS's id and flags
    # An echo's type and checksum add up to the same in a true reply, which tunnels in ICMP do not send.
    echo = words[:, 0] % 0xFFFF << 32 | words[:, 1]

    is_tcp, is_echo = whole & (protocol == TCP), whole & is_icmp
    is_dns = whole & (protocol == UDP) & ((kind == _DNS_PORT) | (packets["dst_port"] == _DNS_PORT))
    question = (is_dns & (word & _DNS_RESPONSE == 0)) | (is_echo & np.isin(kind, _ECHO_REQUESTS))
    answer = (is_dns & ~question) | (is_echo & np.isin(kind, _ECHO_REPLIES))
    number = np.where(is_dns, word >> 16, echo)
    tcp_asked, tcp_answered = _tcp_numbers(packets, word)

    found = np.empty(len(packets), MARK)
    found["time"], found["identity"], found["ip_id"] = packets["time"], packets["identity"], packets["ip_id"]
    found["way"], found["way_back"] = combine(src, dst), combine(dst, src)
    found["asks"] = mix(found["way"], np.where(is_tcp, tcp_asked, number)) * (is_tcp | question)
    found["answers"] = mix(found["way_back"], np.where(is_tcp, tcp_answered, number)) * (is_tcp | answer)
    found["opens"] = question | (is_tcp & (flags & (SYN | ACK) == SYN))
    return found


def _tcp_numbers(packets: np.ndarray, acknowledged: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The numbers by which a segment is answered, and answers. Negative ones match nothing."""
    flags, sequence = packets["flags"], packets["sequence"].astype(np.int64)
    has_ack, is_reset = flags & ACK != 0, flags & RST != 0
    length = packets["ip_at"] + packets["size"] - packets["payload_at"] + (flags & (SYN | FIN) != 0)
    # A bare ACK is answered only by a reset, whose sequence number is what it acknowledged.
    asked = np.where(has_ack & (length == 0), acknowledged + _RESET_NUMBERS, (sequence + length) % 2**32)
    answered = np.select([has_ack, is_reset], [acknowledged, sequence + _RESET_NUMBERS], -1)
    return np.where(is_reset, -2, asked), answered


def skew(first: np.ndarray, second: np.ndarray) -> int | None:
    """By how many nanoseconds the second's clock is ahead, or None if these marks do not tell."""
    if not len(first) or not len(second):
        return None
    ahead = _skew_of_copies(first, second)
    return _skew_of_directions(first, second) if ahead is None else ahead


def _skew_of_copies(first: np.ndarray, second: np.ndarray) -> int | None:
    """Two captures of one link hold the same packets, all the same time apart."""
    ours, theirs = _unrepeated(first), _unrepeated(second)
    _, here, there = np.intersect1d(ours["identity"], theirs["identity"], True, return_indices=True)
    enough = np.clip(len(second), 2, _ENOUGH)
    if len(here) < enough:
        return None
    delays = theirs["time"][there] - ours["time"][here]
    ahead = int(np.sort(delays)[len(delays) // 2])
    copies = theirs[there[np.abs(delays - ahead) <= _JITTER]]
    # In rotated files, what is sent again can look like a copy. But it comes among other packets, or else
    # unanswered and with a constant IP ID.
    start, end = max(first["time"].min() + ahead, second["time"].min()), copies["time"].max()
    meanwhile = theirs[(theirs["time"] >= start) & (theirs["time"] <= end)]
    expected = np.isin(meanwhile["way"], first["way"]).sum()
    overlap = second["time"].min() < first["time"].max()
    answered = np.isin(copies["way"], copies["way_back"]).any()
    if len(copies) < max(enough, _NEARLY_ALL * expected) or abs(ahead) > MAX_SKEW:
        return None
    return ahead if overlap or answered or np.ptp(copies["ip_id"]) else None


def _unrepeated(found: np.ndarray) -> np.ndarray:
    """One mark for each identity that came at only one moment."""
    _, firsts = np.unique(found["identity"], return_index=True)
    _, lasts = np.unique(found["identity"][::-1], return_index=True)
    return found[firsts[found["time"][::-1][lasts] - found["time"][firsts] <= _JITTER]]


def _skew_of_directions(first: np.ndarray, second: np.ndarray) -> int | None:
    """No answer comes before its question, which bounds the skew of a tap's two files from either side."""
    ours, theirs = (found[~np.isin(found["way"], found["way_back"])] for found in (first, second))
    at_most, at_least = np.sort(_delays(ours, theirs)), np.sort(-_delays(theirs, ours))
    pairs = len(at_most) + len(at_least)
    is_two_sided = len(at_most) and len(at_least)
    # Rotation can part a question from its repetition, but hardly gives bounds on both sides that agree.
    is_sure = is_two_sided and pairs >= _FEW and at_least[-1] <= at_most[0]
    if pairs < min(_ENOUGH, len(second) / 4) and not is_sure:
        return None
    if is_two_sided:
        return _between(at_least, at_most)
    delays, sign = (at_most, 1) if len(at_most) else (-at_least[::-1], -1)
    quickest = int(delays[0])
    if delays[min(_ENOUGH, pairs // 2)] - quickest > _SLOW_REPLY:  # they are not really answers
        return None
    is_mostly_split = 2 * len(ours) > len(first) and 2 * len(theirs) > len(second)
    if quickest < 0 or (quickest > _SLOW_REPLY and pairs >= _ENOUGH and is_mostly_split):
        return sign * (quickest - _QUICK_REPLY)
    return None


def _delays(asking: np.ndarray, answering: np.ndarray) -> np.ndarray:
    """From each question's first sending to its first answer."""
    asking, answering = asking[asking["asks"] != 0], answering[answering["answers"] != 0]
    _, asked, answered = np.intersect1d(asking["asks"], answering["answers"], return_indices=True)
    delays = answering["time"][answered] - asking["time"][asked]
    return delays[np.abs(delays) <= MAX_SKEW]


def _between(at_least: np.ndarray, at_most: np.ndarray) -> int:
    """The middle of the range that breaks the fewest bounds; or 0, if that breaks no more."""

    def broken(skews: np.ndarray) -> np.ndarray:
        return len(at_least) - np.searchsorted(at_least, skews, "right") + np.searchsorted(at_most, skews)

    bounds = np.union1d(at_least, at_most)
    skews = np.concatenate([[0], bounds[:-1] + np.diff(bounds) // 2, bounds])
    return int(skews[np.argmin(broken(skews))])
