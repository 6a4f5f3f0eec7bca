"""Feed mutated captures to the decoder, the meter, the parsers and both writers, under a memory cap.

    python -m tests.capture.fuzzing [FOLDER_OF_CAPTURES] [--seconds 600] [--seed 0]

The compiled code checks every index, so a read outside a frame shows here as an IndexError.
"""

import argparse
import faulthandler
import io
import itertools
import random
import resource
import shutil
import socket
import struct
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from examples.packets import client_hello, dns, ethernet, icmp, ip, pcap, tcp, udp
from flowguard.errors import InputError
from flowguard.flows import numbers
from flowguard.protocols.announcements import Announcements
from flowguard.protocols.ip import ACK, SYN, TCP
from flowguard.protocols.registry import COLUMNS, linked
from flowguard.protocols.texts import ESCAPE_SIZE
from flowguard.readers.capture.containers import read_frames
from flowguard.readers.capture.evidence import write_evidence
from flowguard.readers.capture.meter import Meter
from flowguard.readers.capture.reader import is_capture
from flowguard.readers.capture.selection import Selection
from flowguard.readers.capture.timeline import read_blocks
from flowguard.readers.inputs import InputReport
from flowguard.readers.nfstream.plain_capture import ForwardClock, has_own_headers, plain_records
from flowguard.readers.orientation import orient
from flowguard.readers.sources import Source, open_sources
from tests.capture.framing import CLIENT, CLIENT6, LINKS, SERVER, SERVER6, T0, TUNNELS, Pcapng, fragments
from tests.capture.talking import conversation, flat
from tests.protocols.every_sample import SAMPLES

MEMORY_CAP = 4 << 30  # of address space, most of which the libraries reserve and never touch
HANG_SECONDS = 60
TALKS_PER_CASE = 200
EDGE_BYTES = bytes([0, 1, 2, 4, 6, 8, 0x0F, 0x3F, 0x40, 0x45, 0x60, 0x7F, 0x80, 0xC0, 0xFE, 0xFF])


def built_seeds():
    """Frames with their link types, and whole files."""
    query = dns("a" * 63 + "." + "\xff" * 63 + ".example.com")
    packets = [
        tcp(CLIENT, SERVER, SYN),
        tcp(CLIENT, SERVER, ACK, client_hello("example.com", 20, 20)),
        tcp(CLIENT6, SERVER6, ACK, b"GET / HTTP/1.1\r\nAccept: */*\r\nHost: [::1]:80\r\n\r\n"),
        tcp(CLIENT, (SERVER[0], 53), ACK, struct.pack(">H", len(query)) + query),
        udp(CLIENT6, (SERVER6[0], 53), query),
        icmp(CLIENT[0], SERVER[0], 8),
        ip(
            CLIENT6[0], SERVER6[0], 0, b"\x3c" + bytes(7) + b"\6" + bytes(7) + tcp(CLIENT6, SERVER6, SYN)[40:]
        ),
        *fragments(udp(CLIENT6, SERVER6, bytes(30)), 16),
    ]
    tunnelled = [wrap(packet) for wrap in TUNNELS.values() for packet in packets]
    tunnelled += fragments(TUNNELS["gtp"](packets[1]), 64)
    frames = [(link, wrap(packet)) for link, wrap in LINKS.values() for packet in packets]
    frames += [(1, ethernet(packet)) for packet in tunnelled]
    files = [pcap((T0 + at, ethernet(packet)) for at, packet in enumerate(packets))]
    for order in "<>":
        file = (
            Pcapng(order)
            .interface(101, 9, 5)
            .interface(1, 0x94)
            .block(3, struct.pack(order + "I", 40) + packets[0])
        )
        for at, packet in enumerate(packets):
            file.packet(T0 + at, packet)
        files.append(file.data * 2)
    return frames, files


def found_seeds(folder):
    with open_sources([folder]) as sources:
        files = [source.head[:8192] for source in sources if is_capture(source.head)]
    frames = []
    for file in files:
        with suppress(InputError):
            for data, packets in read_frames(io.BytesIO(file), file):
                places = packets[["link", "at", "captured"]].tolist()
                frames += [(link, data[at : at + size].tobytes()) for link, at, size in places[:20]]
    return frames, files


def mutated(data, chance, reach):
    data = bytearray(data)
    for _ in range(chance.choice([0, 1, 1, 2, 4, 8])):
        at = chance.randrange(min(len(data), reach) + 1)
        size = chance.choice([1, 1, 1, 2, 4, 16])
        kind = chance.randrange(6)
        if kind == 0:
            data[at : at + size] = chance.randbytes(size)
        elif kind in (1, 2):
            data[at : at + size] = bytes([chance.choice(EDGE_BYTES)]) * size
        elif kind == 3:
            del data[at : at + size]
        elif kind == 4:
            data[at:at] = data[at : at + chance.choice([4, 8, 20, 50])] * chance.choice([1, 2, 80])
        else:
            del data[at:]
    return bytes(data)


def next_case(frames, files, chance):
    """Either a damaged file, or a sound file of damaged frames, which reaches further into the decoder."""
    if chance.random() < 0.6:
        file = chance.choice(files)
        return mutated(file, chance, chance.choice([200, len(file)]))
    chosen = chance.choices(frames, k=300)
    links = sorted({link for link, _ in chosen})
    file = Pcapng()
    for link in links:
        file.interface(link)
    for link, frame in chosen:
        interface = links.index(link) if chance.random() < 0.9 else chance.randrange(len(links))
        file.packet((T0 + chance.randrange(150)) * 10**6, mutated(frame, chance, 260), interface)
    return file.data


def sample_talks():
    """Of each protocol's IPv4 samples: whether it is TCP, and each packet's ends and payload."""

    def taken_apart(packet):
        src, dst = socket.inet_ntoa(packet[12:16]), socket.inet_ntoa(packet[16:20])
        src_port, dst_port = struct.unpack_from(">HH", packet, 20)
        return (src, src_port), (dst, dst_port), packet[40 if packet[9] == TCP else 28 :]

    return [(one[0][9] == TCP, [*map(taken_apart, one)]) for one in SAMPLES if one[0][0] >> 4 == 4]


def damaged_connection(talk, stranger, client, chance):
    """Its messages are mutated, lost, repeated or another protocol's. Then so are their segments."""
    # The handshake's two packets give each side a first, empty message.
    turns = itertools.groupby(talk[:2] + [packet for packet in talk if packet[2]], lambda packet: packet[0])
    messages = [b"".join(payload for _, _, payload in turn) for _, turn in turns]
    for _ in range(chance.choice([1, 1, 2, 6])):
        at = chance.randrange(len(messages))
        message, foreign = messages[at], chance.choice(stranger)[2]
        changes = [[], [message * 30], [message + foreign], [foreign, message], messages[at : at + 2] * 20]
        changed = [mutated(message, chance, len(message))]
        messages[at : at + 1] = (chance.choice(changes) if chance.random() < 0.15 else changed) or [b""]
    size = max(chance.choice([1, 7, 60, 1400, 1400, 1400, 9000]), sum(map(len, messages)) // 200)
    packets = flat(conversation(messages, min(size, 9000), client=client, server=talk[0][1]))
    for _ in range(chance.choice([0, 0, 0, 1, 4])):
        moved = packets.pop(chance.randrange(len(packets)))
        for _ in range(chance.randrange(len(packets) < 2, 3)):
            packets.insert(chance.randrange(len(packets) + 1), moved)
    return packets


def next_talks(talks, chance):
    """A sound capture of damaged conversations, which reaches into every protocol's parser."""
    packets = []
    for number in range(TALKS_PER_CASE):
        is_tcp, talk = chance.choice(talks)
        client = (talk[0][0][0], 20000 + number)
        if is_tcp:
            packets += damaged_connection(talk, chance.choice(talks)[1], client, chance)
        else:
            packets += [udp(src, dst, mutated(data, chance, len(data))) for src, dst, data in talk]
    step, snap_length = chance.choice([0.001, 0.001, 1]), chance.choice([1 << 18] * 4 + [96, 300])
    return pcap([(T0 + at * step, ethernet(one)) for at, one in enumerate(packets)], snap_length=snap_length)


def check_texts(flows):
    for column in COLUMNS:
        if column.is_text and flows[column.name].null_count < len(flows):
            texts = flows[column.name].drop_null()
            assert not pc.any(pc.match_substring_regex(texts, "[^ -~]")).as_py(), column.name
            longest = pc.max(pc.binary_length(texts)).as_py()
            assert not column.limit or longest <= ESCAPE_SIZE * column.limit, column.name


def check(case, folder):
    """Read one case every way, and give its count of packets."""
    if not is_capture(case):
        return 0
    path = folder / "case.pcap"
    path.write_bytes(case)
    source = Source(0, InputReport(str(path)), case, len(case), path)
    announcements = Announcements()
    meter, clock, tables, seen = Meter(announcements), ForwardClock(), [], 0
    for block in read_blocks([source]):
        tables += meter.add(block)
        seen += len(block.packets)
        packets = block.packets[has_own_headers(block.packets)]
        plain_records(block.data, packets, packets["size"], clock.show(packets["time"]), np.zeros(1, "V12"))
    metered = 0
    for flows in (linked(orient(finished()), announcements) for finished in [*tables, *meter.finish()]):
        flows.validate(full=True)
        metered += numbers(flows, "src_packets", 0).sum() + numbers(flows, "dst_packets", 0).sum()
        check_texts(flows)
    assert (source.report.records_read, source.report.records_used) == (seen, metered)
    assert write_evidence([source], {"all": Selection(None, None, (), (), {})}, folder) == {"all": metered}
    return seen


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("captures", nargs="?")
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    seeds = [built_seeds(), *([found_seeds(arguments.captures)] if arguments.captures else [])]
    makers = [*(partial(next_case, *own) for own in seeds), partial(next_talks, sample_talks())]
    chance, folder = random.Random(arguments.seed), Path(tempfile.mkdtemp(prefix="flowguard-fuzz-"))
    check(makers[-1](chance), folder)  # compiling is no hang
    print(f"A case that fails stays in {folder}", flush=True)
    packets, deadline = 0, time.monotonic() + arguments.seconds
    for cases in itertools.count(1):
        faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
        packets += check(chance.choice(makers)(chance), folder)
        if time.monotonic() > deadline:
            print(f"{cases:,} cases and {packets:,} packets: no fault")
            return shutil.rmtree(folder)


if __name__ == "__main__":
    main()
