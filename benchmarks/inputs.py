"""Build a large capture from a folder of real ones.

    python -m benchmarks.inputs CAPTURES ordinary|syn-flood|request-flood PACKETS OUT.pcap

`ordinary` lays the recordings that CAPTURES/labels.csv calls ordinary over one another, hour after hour, each
time at a new offset and speed. Other recordings, drawn anew for each hour, add one flow in a hundred. With no
labels, every capture in the folder is taken as ordinary.

A flood repeats one of their packets from random addresses and ports, one packet to a flow: a SYN, or an HTTP
request whose path is different each time.

Packets that were cut short are filled out with zeros to their size on the wire.
"""

import argparse
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np

from flowguard.evaluation.recordings import labels_folder, read_labels
from flowguard.flows import MICROSECONDS
from flowguard.protocols.announcements import Announcements
from flowguard.protocols.ip import ACK, SYN, TCP
from flowguard.readers.capture.meter import Meter
from flowguard.readers.capture.signatures import container_format
from flowguard.readers.capture.timeline import read_blocks
from flowguard.readers.nfstream.plain_capture import (
    FILE_HEADER,
    MAX_SIZE,
    has_own_headers,
    is_ipv6,
    plain_records,
)
from flowguard.readers.sources import Source, open_sources
from flowguard.runtime.files import atomic_output
from flowguard.runtime.splicing import copy_ranges, write_at

HOUR = 3600 * MICROSECONDS
START = 1_700_002_800 * MICROSECONDS
ATTACK_SHARE = 0.01  # of the flows
# The first flows that are taken of a recording, or a few busy servers and scans would be much of the mix.
ORDINARY_FLOWS, ATTACK_FLOWS = 2000, 100
FLOOD_RATE = 20_000  # packets a second
_MAX_BYTES = 1 << 30  # of packets held in memory
_BEFORE_IP = 16 + 14  # a record's header, and Ethernet's
_FASTEST = 2  # times a recording's own speed
_CHUNK = 1 << 16
_REQUEST = re.compile(rb"GET /(\w{8}).*\r\nUser-Agent: Mozilla.*\r\n\r\n", re.DOTALL)


@dataclass(frozen=True)
class Recordings:
    data: np.ndarray  # the packets' bytes
    packets: np.ndarray  # whose `time` counts from their recording's start
    recording: np.ndarray  # of each packet
    is_attack: np.ndarray  # of each recording

    @classmethod
    def load(cls, ordinary: Sequence[Path], attacks: Sequence[Path] = ()) -> "Recordings":
        """The first hour of every capture in these files and folders."""
        pieces, size = [], 0
        with open_sources([str(path) for path in (*ordinary, *attacks)]) as sources:
            is_attack = np.isin([source.report.path for source in sources], list(map(str, attacks)))
            for source in (source for source in sources if container_format(source.head)):
                for data, packets in _start_of(source, is_attack[source.index]):
                    size += len(data)
                    if size > _MAX_BYTES:
                        break
                    pieces.append((source.index, data, packets))
        if not pieces:
            raise SystemExit("the captures hold no IP packets")
        indexes, frames, records = zip(*pieces, strict=True)
        joined = np.concatenate(records)
        joined["at"] = np.cumsum(joined["captured"]) - joined["captured"]
        return cls(np.concatenate(frames), joined, np.repeat(indexes, list(map(len, records))), is_attack)

    def greatest(self, values: np.ndarray) -> np.ndarray:
        """For each recording, the greatest of its packets' values."""
        found = np.zeros(len(self.is_attack), np.int64)
        np.maximum.at(found, self.recording, values)
        return found


def _by_label(folder: Path) -> tuple[list[Path], list[Path]]:
    """The ordinary captures, and those of attacks."""
    if not labels_folder(folder):
        return [folder], []
    captures = [recording for recording in read_labels(folder) if recording.format in ("pcap", "")]
    ordinary = [recording.path for recording in captures if recording.may_be_ordinary]
    return ordinary, [recording.path for recording in captures if not recording.may_be_ordinary]


def _start_of(source: Source, is_attack: bool) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    meter, first = Meter(Announcements()), None
    for block in read_blocks([source]):
        list(meter.add(block))
        is_early = block.packets["flow"] < (ATTACK_FLOWS if is_attack else ORDINARY_FLOWS)
        packets = block.packets[has_own_headers(block.packets) & is_early]
        if len(packets):
            first = packets["time"][0] if first is None else first
            packets["time"] -= first
            packets = packets[(packets["time"] >= 0) & (packets["time"] < 1000 * HOUR)]
            yield copy_ranges(block.data, packets["at"], packets["captured"])[0], packets


def write_ordinary(recordings: Recordings, path: Path, packets: int, seed: int = 0) -> None:
    random = np.random.default_rng(seed)
    times = recordings.packets["time"] // 1000
    lengths, flows = recordings.greatest(times), recordings.greatest(recordings.packets["flow"] + 1)
    with atomic_output(path) as stream:
        stream.write(FILE_HEADER)
        for hour in count():
            offsets = random.integers(HOUR - lengths)[recordings.recording]
            speeds = random.uniform(1, _FASTEST, len(lengths))[recordings.recording]
            moved = START + hour * HOUR + offsets + (times / speeds).astype(np.int64)
            played = np.flatnonzero(_drawn(recordings.is_attack, flows, random)[recordings.recording])
            order = played[np.argsort(moved[played], kind="stable")][:packets]
            for rows in np.array_split(order, 1 + len(order) // _CHUNK):
                stream.write(_records(recordings.data, recordings.packets[rows], moved[rows]).data)
            packets -= len(order)
            if not packets:
                return


def _drawn(is_attack: np.ndarray, flows: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Which recordings one hour holds: every ordinary one, and attacks until they have their share."""
    attacks = random.permutation(np.flatnonzero(is_attack))
    flows_before = np.cumsum(flows[attacks]) - flows[attacks]
    drawn = ~is_attack
    drawn[attacks[flows_before < ATTACK_SHARE * flows[~is_attack].sum()]] = True
    return drawn


def _records(data: np.ndarray, packets: np.ndarray, times: np.ndarray) -> np.ndarray:
    captured = packets["ip_end"] - packets["ip_at"]
    padding = np.minimum(packets["size"], MAX_SIZE).clip(captured) - captured
    data, offsets = copy_ranges(data, packets["at"] + packets["ip_at"], captured, after=padding)
    packets["at"], packets["ip_at"], packets["ip_end"] = offsets[:-1], 0, np.diff(offsets)
    return plain_records(data, packets, packets["size"], times, _own_links(packets))


def _own_links(packets: np.ndarray) -> np.ndarray:
    """A hardware address for each host. With one for all, the meter would follow none of them."""
    links = np.empty((len(packets), 2), [("local", ">u2"), ("host", ">u4")])
    links["local"], links["host"] = 0x0200, np.column_stack([packets["dst_low"], packets["src_low"]])
    return links.view("V12")[:, 0]


def write_flood(recordings: Recordings, path: Path, flows: int, requests: bool, seed: int = 0) -> None:
    random, data, packets = np.random.default_rng(seed), recordings.data, recordings.packets
    is_plain = ~is_ipv6(data, packets) & (packets["transport_at"] - packets["ip_at"] == 20)
    packets = packets[is_plain & (packets["protocol"] == TCP)]
    suitable = _requests(data, packets) if requests else iter(packets[packets["flags"] & (SYN | ACK) == SYN])
    if (template := next(suitable, None)) is None:
        raise SystemExit("the captures hold no packet to make this flood of")
    with atomic_output(path) as stream:
        stream.write(FILE_HEADER)
        for first in range(0, flows, _CHUNK):
            numbers = np.arange(first, min(first + _CHUNK, flows))
            times = START + numbers * MICROSECONDS // FLOOD_RATE
            records = _records(data, np.repeat(template, len(numbers)), times)
            ip_at = np.arange(0, len(records), len(records) // len(numbers)) + _BEFORE_IP
            # An odd multiplier never repeats an address; these lie from 32.0.0.0 to 95.255.255.255.
            write_at(records, ip_at + 12, ((32 << 24) + numbers * 2_654_435_761 % (1 << 30)).astype(">u4"))
            write_at(records, ip_at + 20, random.integers(1024, 1 << 16, len(numbers)).astype(">u2"))
            if requests:
                path_at = ip_at + template["payload_at"] - template["ip_at"] + len("GET /")
                write_at(records, path_at, np.char.zfill(numbers.astype("S8"), 8))
            stream.write(records.data)


def _requests(data: np.ndarray, packets: np.ndarray) -> Iterator[np.void]:
    """The packets that hold a browser's whole request."""
    for packet in packets:
        if _REQUEST.fullmatch(data[packet["at"] :][packet["payload_at"] : packet["ip_end"]].tobytes()):
            yield packet


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("captures", type=Path)
    parser.add_argument("kind", choices=("ordinary", "syn-flood", "request-flood"))
    parser.add_argument("packets", type=int)
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    ordinary, attacks = _by_label(arguments.captures)
    if arguments.kind == "ordinary":
        write_ordinary(Recordings.load(ordinary, attacks), arguments.out, arguments.packets)
    else:
        requests = arguments.kind == "request-flood"
        write_flood(Recordings.load(ordinary), arguments.out, arguments.packets, requests)


if __name__ == "__main__":
    main()
