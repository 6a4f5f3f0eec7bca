"""Build the benchmarks' large captures from a folder of real ones.

    python -m benchmarks.inputs CAPTURES OUT [--packets N] [--flood-flows N] [--whole]

mixed.pcap lays all the recordings over one another, hour after hour, each time at new offsets.
flood.pcap repeats one of their SYN packets from random addresses and ports, one packet to a flow.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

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
    plain_records,
)
from flowguard.readers.sources import Source, open_sources
from flowguard.runtime.files import atomic_output
from flowguard.runtime.splicing import copy_ranges, write_at

HOUR = 3600 * MICROSECONDS
START = 1_700_002_800 * MICROSECONDS
FLOWS_PER_RECORDING = 500  # or a few scans and floods would be most of the mix
FLOOD_RATE = 20_000  # packets a second
_MAX_BYTES = 1 << 30  # of packets held in memory
_BEFORE_IP = 16 + 14  # a record's header, and Ethernet's
_FASTEST = 2  # times a recording's own speed
_CHUNK = 1 << 16
_ETHERNET_ADDRESSES = np.frombuffer(bytes.fromhex("020000000001020000000002"), "V12")


@dataclass(frozen=True)
class Recordings:
    data: np.ndarray  # the packets' bytes
    packets: np.ndarray  # whose `time` counts from their recording's start
    recording: np.ndarray  # of each packet


def load_recordings(*paths: Path) -> Recordings:
    """The first hour of every capture in these files and folders, up to FLOWS_PER_RECORDING flows of each."""
    pieces, size = [], 0
    with open_sources(list(map(str, paths))) as sources:
        for source in sources:
            for data, packets in _start_of(source) if container_format(source.head) else ():
                size += len(data)
                if size > _MAX_BYTES:
                    break
                pieces.append((source.index, data, packets))
    if not pieces:
        raise SystemExit("the captures hold no IP packets")
    indexes, frames, records = zip(*pieces, strict=True)
    joined = np.concatenate(records)
    joined["at"] = np.cumsum(joined["captured"]) - joined["captured"]
    return Recordings(np.concatenate(frames), joined, np.repeat(indexes, [len(each) for each in records]))


def _start_of(source: Source) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    meter, first = Meter(Announcements()), None
    for block in read_blocks([source]):
        list(meter.add(block))
        packets = block.packets[
            has_own_headers(block.packets) & (block.packets["flow"] < FLOWS_PER_RECORDING)
        ]
        if len(packets):
            first = packets["time"][0] if first is None else first
            packets["time"] -= first
            packets = packets[(packets["time"] >= 0) & (packets["time"] < 1000 * HOUR)]
            yield copy_ranges(block.data, packets["at"], packets["captured"])[0], packets


def write_mixed(
    recordings: Recordings, path: Path, packets: int, whole: bool = False, varied: bool = False, seed: int = 0
) -> None:
    """With `whole`, cut packets are filled out with zeros. With `varied`, each replay has its own speed."""
    random = np.random.default_rng(seed)
    times = recordings.packets["time"] // 1000
    lengths = np.zeros(recordings.recording.max() + 1, np.int64)
    np.maximum.at(lengths, recordings.recording, times)
    with atomic_output(path) as stream:
        stream.write(FILE_HEADER)
        for hour, written in enumerate(range(0, packets, len(times))):
            offsets = random.integers(HOUR - lengths)[recordings.recording]
            speeds = random.uniform(1, _FASTEST, len(lengths))[recordings.recording] if varied else 1
            moved = START + hour * HOUR + offsets + (times / speeds).astype(np.int64)
            order = np.argsort(moved, kind="stable")[: packets - written]
            for rows in np.array_split(order, 1 + len(order) // _CHUNK):
                stream.write(_records(recordings.data, recordings.packets[rows], moved[rows], whole).data)


def _records(data: np.ndarray, packets: np.ndarray, times: np.ndarray, whole: bool) -> np.ndarray:
    if whole:
        captured = packets["ip_end"] - packets["ip_at"]
        padding = np.minimum(packets["size"], MAX_SIZE).clip(captured) - captured
        data, offsets = copy_ranges(data, packets["at"] + packets["ip_at"], captured, after=padding)
        packets["at"], packets["ip_at"], packets["ip_end"] = offsets[:-1], 0, np.diff(offsets)
    links = _own_links(packets) if whole else _ETHERNET_ADDRESSES
    return plain_records(data, packets, packets["size"], times, links)


def _own_links(packets: np.ndarray) -> np.ndarray:
    """A hardware address for each host. With one for all, the meter would follow none of them."""
    links = np.empty((len(packets), 2), [("local", ">u2"), ("host", ">u4")])
    links["local"], links["host"] = 0x0200, np.column_stack([packets["dst_low"], packets["src_low"]])
    return links.view("V12")[:, 0]


def write_flood(recordings: Recordings, path: Path, flows: int, seed: int = 0) -> None:
    random = np.random.default_rng(seed)
    packets = recordings.packets
    is_syn = (packets["protocol"] == TCP) & (packets["flags"] & (SYN | ACK) == SYN)
    plain_ipv4 = recordings.data[packets["at"] + packets["ip_at"]] == 0x45
    template = packets[is_syn & plain_ipv4][:1]
    if not len(template):
        raise SystemExit("the captures hold no IPv4 SYN packet")
    with atomic_output(path) as stream:
        stream.write(FILE_HEADER)
        for first in range(0, flows, _CHUNK):
            numbers = np.arange(first, min(first + _CHUNK, flows))
            times = START + numbers * MICROSECONDS // FLOOD_RATE
            records = _records(recordings.data, template.repeat(len(numbers)), times, whole=False)
            ip_at = np.arange(0, len(records), len(records) // len(numbers)) + _BEFORE_IP
            # An odd multiplier never repeats an address; these lie from 32.0.0.0 to 95.255.255.255.
            write_at(records, ip_at + 12, ((32 << 24) + numbers * 2_654_435_761 % (1 << 30)).astype(">u4"))
            write_at(records, ip_at + 20, random.integers(1024, 1 << 16, len(numbers)).astype(">u2"))
            stream.write(records.data)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("captures", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--packets", type=int, default=10_000_000)
    parser.add_argument("--flood-flows", type=int, default=2_000_000)
    parser.add_argument("--whole", action="store_true", help="fill cut packets out to their size with zeros")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    recordings = load_recordings(arguments.captures)
    write_mixed(recordings, arguments.out / "mixed.pcap", arguments.packets, arguments.whole)
    write_flood(recordings, arguments.out / "flood.pcap", arguments.flood_flows)


if __name__ == "__main__":
    main()
