"""Each incident's and case's original packets as a pcapng file, in one pass over the captures."""

import secrets
import struct
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from flowguard.readers.capture.records import ENHANCED_PACKET_BLOCK, INTERFACE_BLOCK
from flowguard.readers.capture.selection import Selection
from flowguard.readers.capture.signatures import BYTE_ORDER_MAGIC, SECTION_BLOCK
from flowguard.readers.capture.timeline import reread_blocks
from flowguard.readers.inputs import Progress
from flowguard.readers.sources import Source
from flowguard.runtime.files import writing
from flowguard.runtime.splicing import copy_ranges, write_at

_SECTION = struct.pack("<IIIHHqI", SECTION_BLOCK, 28, BYTE_ORDER_MAGIC, 1, 0, -1, 28)
_NANOSECOND_OPTIONS = struct.pack("<HHB3x4x", 9, 1, 9)
_PACKET_HEADER = np.dtype(
    [(name, "<u4") for name in ("kind", "size", "interface", "time_high", "time_low", "captured", "wire")]
)


def write_evidence(
    sources: Sequence[Source],
    selections: Mapping[str, Selection],
    folder: Path,
    progress: Progress | None = None,
    unions: Mapping[str, Sequence[Selection]] | None = None,
) -> dict[str, int]:
    """Write `folder/NAME.pcapng` for each selection that has packets, and give every selection's count.

    Each of `unions` gives one more file, with the packets of all its selections, once each.
    """
    wanted = {name: [selection] for name, selection in selections.items()} | dict(unions or {})
    folder = Path(folder)
    files = [_EvidenceFile(folder / f"{name}.pcapng") for name in wanted]
    owners: dict[
        int, tuple[Selection, list[_EvidenceFile]]
    ] = {}  # a selection is tested once for all its files
    for file, own in zip(files, wanted.values(), strict=True):
        for selection in own:
            owners.setdefault(id(selection), (selection, []))[1].append(file)
    finder = _Finder([selection for selection, _ in owners.values()])
    files_of = [own for _, own in owners.values()]
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            for block in reread_blocks(sources, progress) if files else ():
                found = defaultdict(list)
                for number, rows in finder.find(block.packets):
                    for file in files_of[number]:
                        found[file].append(rows)
                for file, parts in found.items():
                    rows = parts[0] if len(parts) == 1 else np.unique(np.concatenate(parts))
                    file.append(block.data, block.packets[rows])
            for file in files:
                file.finish()
        finally:
            for file in files:
                file.draft.unlink(missing_ok=True)
    return {name: file.packets for name, file in zip(wanted, files, strict=True)}


class _Finder:
    """There may be thousands of selections, so each is tested only on packets of its time and hosts."""

    def __init__(self, selections: list[Selection]) -> None:
        self._selections = selections
        self._first = np.array([each.span.first for each in selections])
        self._last = np.array([each.span.last for each in selections])
        self._hosts = [
            [
                np.array(lows, np.uint64)
                for side in (each.traffic.clients, each.traffic.servers)
                if (lows := side.low_halves())
            ]
            for each in selections
        ]

    def find(self, packets: np.ndarray) -> list[tuple[int, np.ndarray]]:
        """The selections that have packets here, each with their rows."""
        times = packets["time"]
        current = np.flatnonzero((self._first <= times.max()) & (self._last >= times.min()))
        if not len(current):
            return []
        ends = np.concatenate([packets["src_low"], packets["dst_low"]])
        order = np.argsort(ends)
        ends, rows = ends[order], order % len(packets)
        found = []
        for number in current.tolist():
            candidates = None
            if self._hosts[number]:
                spans = [
                    (np.searchsorted(ends, hosts), np.searchsorted(ends, hosts, side="right"))
                    for hosts in self._hosts[number]
                ]
                starts, stops = min(spans, key=lambda span: (span[1] - span[0]).sum())
                present = np.flatnonzero(stops > starts)
                if not len(present):
                    continue
                candidates = np.unique(np.concatenate([rows[starts[at] : stops[at]] for at in present]))
            fits = self._selections[number].matches(packets if candidates is None else packets[candidates])
            matched = np.flatnonzero(fits) if candidates is None else candidates[fits]
            if len(matched):
                found.append((number, matched))
        return found


class _EvidenceFile:
    """Opened anew for each block, because incidents can outnumber the files that a process may hold open."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.draft = path.with_name(f".flowguard-{secrets.token_hex(6)}.part")
        self.packets = 0
        self._interfaces: dict[int, int] = {}  # by link type

    def append(self, data: np.ndarray, packets: np.ndarray) -> None:
        links, link_of_packet = np.unique(packets["link"], return_inverse=True)
        with self.draft.open("ab") as stream:
            if not self.packets:
                stream.write(_SECTION)
            for link in links.tolist():
                if link not in self._interfaces:
                    self._interfaces[link] = len(self._interfaces)
                    stream.write(_interface_block(link))
            interfaces = np.array([self._interfaces[link] for link in links.tolist()])
            stream.write(_packet_blocks(data, packets, interfaces[link_of_packet]).data)
        self.packets += len(packets)

    def finish(self) -> None:
        if self.packets:
            self.draft.replace(self.path)


def _interface_block(link: int) -> bytes:
    size = 20 + len(_NANOSECOND_OPTIONS)
    return struct.pack("<IIH6x", INTERFACE_BLOCK, size, link) + _NANOSECOND_OPTIONS + struct.pack("<I", size)


def _packet_blocks(data: np.ndarray, packets: np.ndarray, interfaces: np.ndarray) -> np.ndarray:
    captured = packets["captured"]
    blocks, offsets = copy_ranges(
        data, packets["at"], captured, before=_PACKET_HEADER.itemsize, after=-captured % 4 + 4
    )
    headers = np.empty(len(packets), _PACKET_HEADER)
    headers["kind"] = ENHANCED_PACKET_BLOCK
    headers["size"], headers["interface"] = np.diff(offsets), interfaces
    headers["time_high"], headers["time_low"] = np.divmod(packets["time"], 1 << 32)
    headers["captured"], headers["wire"] = captured, packets["wire"]
    write_at(blocks, offsets[:-1], headers)
    write_at(blocks, offsets[1:] - 4, headers["size"])
    return blocks
