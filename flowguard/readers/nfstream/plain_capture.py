"""Decoded packets as the plainest capture there is: pcap and Ethernet, with no tunnels."""

import struct

import numpy as np

from flowguard.flows import IDLE_TIMEOUT, MICROSECONDS
from flowguard.protocols.ip import IPV6_HEADER
from flowguard.readers.capture.links import IPV4, IPV6
from flowguard.readers.capture.packets import LATER_FRAGMENT, USED
from flowguard.readers.capture.signatures import MICROSECOND_MAGIC
from flowguard.runtime.splicing import copy_ranges, write_at

FILE_HEADER = struct.pack("<IHH8xII", MICROSECOND_MAGIC, 2, 4, 1 << 18, 1)
MAX_SIZE = 0xFFFF - 18  # nfstream holds a frame's size in 16 bits, with Ethernet's header and a VLAN tag

_RECORD_FIELDS = [(name, "<u4") for name in ("seconds", "fraction", "captured", "wire")]
_IDLE = IDLE_TIMEOUT * MICROSECONDS


def has_own_headers(packets: np.ndarray) -> np.ndarray:
    """Which packets mean something alone."""
    return (packets["status"] == USED) & (packets["fragment"] != LATER_FRAGMENT)


def is_ipv6(data: np.ndarray, packets: np.ndarray) -> np.ndarray:
    return data[packets["at"] + packets["ip_at"]] >> 4 == 6


def plain_records(
    data: np.ndarray, packets: np.ndarray, sizes: np.ndarray, times: np.ndarray, links: np.ndarray
) -> np.ndarray:
    """The bytes of one record per packet. `sizes` go into the IP headers, and `times` are in microseconds.

    `links` are what comes before the EtherType: the two Ethernet addresses, and any tag.
    """
    starts = packets["at"] + packets["ip_at"]
    sizes = np.minimum(sizes, MAX_SIZE)
    captured = np.minimum(packets["ip_end"] - packets["ip_at"], sizes)
    ipv6 = is_ipv6(data, packets)

    headers = np.empty(len(packets), [*_RECORD_FIELDS, ("link", links.dtype), ("type", ">u2")])
    link_size = links.itemsize + 2
    headers["seconds"], headers["fraction"] = np.divmod(times, MICROSECONDS)
    headers["captured"], headers["wire"] = link_size + captured, link_size + sizes
    headers["link"], headers["type"] = links, np.where(ipv6, IPV6, IPV4)

    records, offsets = copy_ranges(data, starts, captured, before=headers.itemsize)
    write_at(records, offsets[:-1], headers)
    length_at = offsets[:-1] + headers.itemsize + np.where(ipv6, 4, 2)
    write_at(records, length_at, (sizes - IPV6_HEADER * ipv6).astype(">u2"))
    return records


class ForwardClock:
    """Times that nfstream can follow: it cannot go back, nor past 2038.

    The clock starts near 1970, and a jump of more than the idle time-out, either way, becomes a step forward
    that is just long enough to close every flow. Fractions of a second are kept.
    """

    def __init__(self) -> None:
        self._true = self._shown = 0

    def show(self, nanoseconds: np.ndarray) -> np.ndarray:
        true = nanoseconds // 1000
        steps = np.diff(true, prepend=self._true)
        steps = np.where(np.abs(steps) > _IDLE, 2 * _IDLE + steps % MICROSECONDS, steps)
        shown = self._shown + np.cumsum(steps)
        if len(true):
            self._true, self._shown = true[-1], shown[-1]
        return np.maximum(shown, 0)
