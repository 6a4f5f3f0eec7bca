"""Putting fragmented UDP datagrams together again. The meter only counts fragments."""

import numpy as np

from flowguard.protocols.ip import UDP
from flowguard.readers.binary.statements import latest_before
from flowguard.readers.capture.packets import DUPLICATE, USED, WHOLE, Block
from flowguard.runtime.hashing import combine
from flowguard.runtime.splicing import copy_ranges

_PIECE = np.dtype([("key", np.uint64), *((name, np.int64) for name in ("time", "offset", "at", "size"))])
_NEAR = 2_000_000  # microseconds from its first fragment; further off, the sender has used its number again
_IPV6_FRAGMENT_HEADER = 8


class Fragments:
    """Keeps those of this batch and the one before."""

    def __init__(self) -> None:
        self._data, self._pieces = [np.zeros(0, np.uint8)], [np.zeros(0, _PIECE)]
        self.new_bytes = 0

    def add(self, block: Block) -> np.ndarray:
        """Gives each packet's key, which the fragments of a datagram share."""
        packets, data = block.packets, block.data
        keys = np.zeros(len(packets), np.uint64)
        is_decoded = (packets["status"] == USED) | (packets["status"] == DUPLICATE)
        rows = np.flatnonzero(is_decoded & (packets["fragment"] != WHOLE) & (packets["protocol"] == UDP))
        if not len(rows):
            return keys
        own, pieces = packets[rows], np.zeros(len(rows), _PIECE)
        header, start = own["at"] + own["ip_at"], own["at"] + own["transport_at"]

        def short(places: np.ndarray) -> np.ndarray:
            return data[places].astype(np.int64) << 8 | data[places + 1]

        is_ipv4, extension = data[header] >> 4 == 4, start - _IPV6_FRAGMENT_HEADER
        number = np.where(is_ipv4, short(header + 4), short(extension + 4) << 16 | short(extension + 6))
        pieces["offset"] = np.where(is_ipv4, 8 * (short(header + 6) & 0x1FFF), short(extension + 2) & ~7)
        hosts = (own[name] for name in ("src_high", "src_low", "dst_high", "dst_low"))
        keys[rows] = pieces["key"] = combine(*hosts, number)
        pieces["time"], pieces["size"] = own["time"] // 1000, own["ip_end"] - own["transport_at"]
        copied, offsets = copy_ranges(data, start, pieces["size"])
        pieces["at"] = len(self._data[0]) + self.new_bytes + offsets[:-1]
        self._data.append(copied)
        self._pieces.append(pieces)
        self.new_bytes += len(copied) + pieces.nbytes
        return keys

    def join(self, keys: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """These datagrams, each as far as it has no gap: the bytes, and each one's start and size."""
        data, pieces = np.concatenate(self._data), np.concatenate(self._pieces)
        self._forget_the_older(data, pieces)
        if not len(keys):
            return data[:0], times, times
        order = np.lexsort((times, keys))
        # Copies of a first fragment are one datagram.
        is_new = np.append(True, (np.diff(keys[order]) != 0) | (np.diff(times[order]) > _NEAR))
        place = np.empty(len(keys), np.int64)
        place[order] = np.cumsum(is_new) - 1
        keys, times = keys[order][is_new], times[order][is_new]
        owner = latest_before(keys, times - _NEAR // 2, pieces["key"], pieces["time"])
        is_wanted = (owner >= 0) & (pieces["time"] - times[owner] <= _NEAR)
        _, kept = np.unique((owner << 16 | pieces["offset"])[is_wanted], return_index=True)
        pieces, owner = pieces[is_wanted][kept], owner[is_wanted][kept]

        starts_anew = np.diff(owner, prepend=-1) != 0
        expected = np.where(starts_anew, 0, np.roll(pieces["offset"] + pieces["size"], 1))
        is_gap = pieces["offset"] != expected
        gaps = np.cumsum(is_gap)
        unbroken = gaps == np.maximum.accumulate(np.where(starts_anew, gaps - is_gap, 0))
        joined, _ = copy_ranges(data, pieces["at"][unbroken], pieces["size"][unbroken])
        sizes = np.bincount(owner[unbroken], pieces["size"][unbroken], len(keys)).astype(np.int64)
        return joined, (np.cumsum(sizes) - sizes)[place], sizes[place]

    def _forget_the_older(self, data: np.ndarray, pieces: np.ndarray) -> None:
        old_bytes, newer = len(self._data[0]), pieces[len(self._pieces[0]) :].copy()
        newer["at"] -= old_bytes
        self._data, self._pieces, self.new_bytes = [data[old_bytes:].copy()], [newer], 0
