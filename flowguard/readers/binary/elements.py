"""What a record's elements say of a flow. The numbers are those of IANA's IPFIX registry."""

import numpy as np

from flowguard import addresses
from flowguard.flows import MICROSECONDS
from flowguard.protocols.ip import ICMP, ICMPV6, TCP, TCP_HEADER, UDP_HEADER
from flowguard.readers.binary.sets import Records
from flowguard.readers.binary.tables import Columns
from flowguard.readers.binary.templates import REVERSE, Layout
from flowguard.readers.exports.counts import ETHERNET, count_as_blocked, ip_header, nothing_counted

OCTETS, PACKETS, PROTOCOL, TCP_FLAGS, SRC_PORT, DST_PORT = 1, 2, 4, 6, 7, 11
SRC_IPV4, DST_IPV4, SRC_IPV6, DST_IPV6 = 8, 12, 27, 28
POST_OCTETS, POST_PACKETS, TOTAL_OCTETS, TOTAL_PACKETS, FRAME_OCTETS = 23, 24, 85, 86, 352
INITIATOR_OCTETS, RESPONDER_OCTETS, INITIATOR_PACKETS, RESPONDER_PACKETS = 231, 232, 298, 299
END_UPTIME, START_UPTIME, START_SECONDS, START_MS, START_US, START_NS = 21, 22, 150, 152, 154, 156
START_DELTA_US, BOOT_MS, DURATION_MS, DURATION_US = 158, 160, 161, 162
OBSERVED_SECONDS, OBSERVED_MS = 322, 323
ICMP_TYPE_CODE, ICMPV6_TYPE_CODE, ICMP_TYPE, ICMP_CODE, ICMPV6_TYPE, ICMPV6_CODE = 32, 139, 176, 177, 178, 179
SAMPLING_INTERVAL, RANDOM_INTERVAL, PACKET_INTERVAL, PACKET_SPACE = 34, 50, 305, 306
SAMPLE_SIZE, POPULATION = 309, 310
NAT_DST_IPV4, NAT_DST_PORT, FIREWALL_EVENT, FRAME_SECTION = 226, 228, 233, 315
ASA_NAT_DST_IPV4, ASA_NAT_DST_PORT, ASA_EVENT = 40002, 40004, 40005  # Cisco's own, before IANA had them
_CREATED, _DENIED = 1, 3

V5_FIELDS = (
    *((SRC_IPV4, 4), (DST_IPV4, 4), (0, 8), (PACKETS, 4), (OCTETS, 4), (START_UPTIME, 4), (END_UPTIME, 4)),
    *((SRC_PORT, 2), (DST_PORT, 2), (0, 1), (TCP_FLAGS, 1), (PROTOCOL, 1), (0, 9)),
)
_UPTIME_WRAP = 2.0**32 * 1000  # microseconds
_NTP_1970 = 2_208_988_800
_LONGEST_DELAY = 1800 * MICROSECONDS  # from a flow's end to its export


def has_addresses(layout: Layout) -> bool:
    lengths = {element: field.length for element, field in layout.fields.items()}
    pairs = ((SRC_IPV4, DST_IPV4, 4), (SRC_IPV6, DST_IPV6, 16))
    return any(lengths.get(src) == lengths.get(dst) == size for src, dst, size in pairs)


def needs_boot_time(layout: Layout) -> bool:
    """Whether its only times count from the exporter's start."""
    others = (START_SECONDS, START_MS, START_US, START_NS, START_DELTA_US, BOOT_MS)
    return START_UPTIME in layout.fields and not any(element in layout.fields for element in others)


def sampling_rate(records: Records) -> np.ndarray:
    """One packet in how many; NaN if the records do not say."""
    taken = records.number(PACKET_INTERVAL)
    with np.errstate(invalid="ignore", divide="ignore"):
        rates = [
            records.number(SAMPLING_INTERVAL, RANDOM_INTERVAL),
            (taken + records.number(PACKET_SPACE)) / taken
            if PACKET_SPACE in records.layout.fields
            else taken,
            records.number(POPULATION) / records.number(SAMPLE_SIZE),
        ]
    return np.asarray(np.fmax.reduce([np.where(rate < 2**32, rate, np.nan) for rate in rates]))


def flow_columns(records: Records) -> Columns:
    src_ip, dst_ip = _addresses(records)
    columns = {"src_ip": src_ip, "dst_ip": dst_ip, "protocol": records.number(PROTOCOL)}
    columns |= _ports(records, columns["protocol"]) | _counts(records, columns) | _times(records)
    flags = records.number(TCP_FLAGS), records.number(REVERSE + TCP_FLAGS)
    columns["src_flags"], columns["dst_flags"] = (side % 256 for side in flags)
    columns["sampling_rate"] = np.fmax(sampling_rate(records), records.of_set("rate"))
    for element in (ASA_NAT_DST_IPV4, NAT_DST_IPV4):
        if (translated := records.address(element, 4)) is not None:
            columns["nat_ip"], columns["nat_port"] = (
                translated,
                records.number(NAT_DST_PORT, ASA_NAT_DST_PORT),
            )
    return columns


def is_only_a_start(records: Records, columns: Columns) -> np.ndarray:
    """A firewall's word that a connection began. It counts nothing, and a later record tells of it again."""
    return np.asarray((records.number(FIREWALL_EVENT, ASA_EVENT) == _CREATED) & nothing_counted(columns))


def _addresses(records: Records) -> tuple[np.ndarray, np.ndarray]:
    """Where a template has both versions, the unused one holds zeros."""
    src4, dst4 = records.address(SRC_IPV4, 4), records.address(DST_IPV4, 4)
    src6, dst6 = records.address(SRC_IPV6, 16), records.address(DST_IPV6, 16)
    if src6 is None or dst6 is None:
        assert src4 is not None and dst4 is not None
        return src4, dst4
    if src4 is None or dst4 is None:
        return src6, dst6
    is_ipv6 = (src6 | dst6).any(axis=1, keepdims=True)
    return np.where(is_ipv6, src6, src4), np.where(is_ipv6, dst6, dst4)


def _ports(records: Records, protocol: np.ndarray) -> Columns:
    """ICMP's type and code go in the destination port, as in version 5."""
    src, dst = records.number(SRC_PORT), records.number(DST_PORT)
    apart = 256 * records.number(ICMP_TYPE, ICMPV6_TYPE) + np.nan_to_num(
        records.number(ICMP_CODE, ICMPV6_CODE)
    )
    packed = np.fmax(records.number(ICMP_TYPE_CODE, ICMPV6_TYPE_CODE), apart)
    # Some fill only the port, and leave the element zero. A firewall puts a ping's identifier there.
    in_port = (packed == 0) & np.isnan(apart) & (dst > 0)
    stated = ((protocol == ICMP) | (protocol == ICMPV6)) & (packed >= 0) & ~in_port
    return {"src_port": np.where(stated, 0, src), "dst_port": np.where(stated, packed, dst)}


def _counts(records: Records, columns: Columns) -> Columns:
    fields = records.layout.fields
    packets = records.number(PACKETS, TOTAL_PACKETS, INITIATOR_PACKETS)
    octets = records.number(OCTETS, TOTAL_OCTETS)
    back_packets = records.number(REVERSE + PACKETS, REVERSE + TOTAL_PACKETS, RESPONDER_PACKETS)
    back_octets = records.number(REVERSE + OCTETS, REVERSE + TOTAL_OCTETS)
    post_packets, post_octets = records.number(POST_PACKETS), records.number(POST_OCTETS)
    if INITIATOR_OCTETS in fields and OCTETS not in fields:  # these count only the payload
        headers = ip_header(~addresses.is_ipv4(columns["src_ip"]))
        headers += np.where(columns["protocol"] == TCP, TCP_HEADER, UDP_HEADER)
        octets = records.number(INITIATOR_OCTETS) + headers * np.nan_to_num(packets)
        back_octets = records.number(RESPONDER_OCTETS) + headers * np.nan_to_num(back_packets)
    elif np.isnan(octets).all() and FRAME_OCTETS in fields:
        octets = records.number(FRAME_OCTETS) - ETHERNET * np.nan_to_num(packets)
    elif np.isnan(octets).all():
        packets, octets = np.fmax(packets, post_packets), post_octets
    elif np.isnan(back_octets).all() and np.any((post_octets > 0) & (post_octets != octets)):
        # By the standard these are the same packets as they left. nProbe and others put the reply there.
        back_packets, back_octets = post_packets, post_octets

    event = records.number(FIREWALL_EVENT, ASA_EVENT)
    # An old ASA gives one count of bytes, for both sides, which does not mean that there was no reply.
    is_one_way = np.isnan(back_packets) & np.isnan(back_octets) & ~((event > 0) & np.isnan(packets))
    counts = {
        "src_packets": packets,
        "src_bytes": octets,
        "dst_packets": np.where(is_one_way, 0, back_packets),
        "dst_bytes": np.where(is_one_way, 0, back_octets),
        "is_total": np.full(len(records), TOTAL_OCTETS in fields and OCTETS not in fields),
    }
    count_as_blocked(counts, (event == _DENIED) & nothing_counted(counts))
    return counts


def _times(records: Records) -> Columns:
    start, end = _time(records, is_end=False), _time(records, is_end=True)
    duration = np.fmax(1000 * records.number(DURATION_MS), records.number(DURATION_US))
    observed = _first_set(1000 * records.number(OBSERVED_MS), MICROSECONDS * records.number(OBSERVED_SECONDS))
    end = _first_set(end, start + duration, observed, start, records.of_set("exported"))
    return {"start": _first_set(start, end - duration, end), "end": end}


def _time(records: Records, is_end: bool) -> np.ndarray:
    """In microseconds. Each element of an absolute end follows that of its start."""
    ntp = records.number(START_US + is_end, START_NS + is_end) / 2**32
    return _first_set(
        1000 * records.number(START_MS + is_end),
        np.round((ntp - _NTP_1970) * MICROSECONDS),
        records.of_set("exported") - records.number(START_DELTA_US + is_end),
        MICROSECONDS * records.number(START_SECONDS + is_end),
        _from_uptime(records, records.number(END_UPTIME if is_end else START_UPTIME)),
    )


def _from_uptime(records: Records, uptime: np.ndarray) -> np.ndarray:
    """The count wraps round every 49.7 days, so the turn is taken that lies nearest to the export."""
    if START_UPTIME not in records.layout.fields:
        return np.full(len(records), np.nan)
    stated = 1000 * records.number(BOOT_MS)
    time = np.where(stated > 0, stated, records.of_set("boot")) + 1000 * uptime
    return np.asarray(time + _UPTIME_WRAP * np.round((records.of_set("exported") - time) / _UPTIME_WRAP))


def estimated_boot_times(records: Records) -> np.ndarray:
    """For each set. No flow ends after its export, and some flow of an exporter ends just before."""
    boots = np.full(len(records.sets), np.inf)
    ends = records.number(END_UPTIME, START_UPTIME)
    np.fmin.at(boots, records.owner, records.of_set("exported") - 1000 * ends)
    streams, stream = np.unique(records.sets["stream"], return_inverse=True)
    earliest = np.full(len(streams), np.inf)
    np.minimum.at(earliest, stream, boots)
    return np.where(boots < earliest[stream] + _LONGEST_DELAY, earliest[stream], boots)  # else it restarted


def _first_set(*times: np.ndarray) -> np.ndarray:
    """An exporter sends zero for a time that it does not have."""
    return np.select([time > 0 for time in times], list(times), np.nan)
