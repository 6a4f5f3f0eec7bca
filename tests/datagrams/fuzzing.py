"""Feed mutated NetFlow, IPFIX and sFlow messages to their decoders, under a memory cap.

    python -m tests.datagrams.fuzzing [FOLDER_OF_CAPTURES] [--seconds 600] [--seed 0]

The compiled code checks every index, so a read outside a batch shows here as an IndexError.
"""

import argparse
import faulthandler
import itertools
import random
import resource
import shutil
import tempfile
import time
import warnings
from pathlib import Path

from examples.packets import ethernet, tcp, udp
from flowguard.protocols.ip import SYN
from flowguard.readers.binary import elements
from flowguard.readers.binary.messages import captured_batches
from flowguard.readers.capture.reader import is_capture
from flowguard.readers.inputs import ReadOptions
from flowguard.readers.reading import read_table
from flowguard.readers.sources import open_sources
from tests.capture.framing import fragments
from tests.capture.fuzzing import HANG_SECONDS, MEMORY_CAP, mutated
from tests.datagrams import exporting as build

MESSAGES_PER_CASE = 60
ELEMENTS = sorted(
    {number for name, number in vars(elements).items() if name.isupper() and number in range(400)}
)
FRAME = ethernet(tcp(("10.0.0.1", 40000), ("10.0.0.2", 80), SYN))


def found_seeds(folder):
    with open_sources([folder]) as sources:
        return [
            batch.words.data[at : at + size].tobytes()
            for batch in captured_batches([source for source in sources if is_capture(source.head)])
            for at, size in batch.messages[["at", "captured"]].tolist()
        ]


def random_records(version, chance):
    """A sound message, of any elements in any lengths with any values."""
    fields = chance.choice([[], build.ENDS, build.BASIC, [(27, 16), (28, 16)]])[:]
    for element in chance.sample(ELEMENTS, chance.randrange(1, 12)):
        enterprise = [chance.choice([build.REVERSE, 9])] if version == 10 and chance.random() < 0.2 else []
        field = (element + chance.randrange(2), chance.choice([0, 1, 2, 4, 4, 8, 8, 16, build.VARIABLE]))
        fields.insert(chance.randrange(len(fields) + 1), (*field, *enterprise))

    def cell(length):
        if length == build.VARIABLE:
            return chance.choice([b"", FRAME, bytes(300)])
        return chance.choice([bytes(length), b"\xff" * length, chance.randbytes(length)])

    records, number = [[cell(field[1]) for field in fields] for _ in range(3)], chance.randrange(256, 260)
    sets = [build.template(version, fields, number), build.data(fields, records, number)]
    if chance.random() < 0.2:
        sets = [build.options(version, fields, records[0], number)]
    return build.message(version, *chance.sample(sets, len(sets)), uptime=chance.getrandbits(32))


def built_seeds():
    records = [build.sampled_header(FRAME), build.tagged(3, bytes(32)), build.tagged(4, bytes(56))]
    samples = [build.flow_sample(one, expanded=wide) for one in records for wide in (False, True)]
    return [
        build.sflow(*samples),
        build.sflow(build.tagged(2, bytes(12)), *samples[:2], agent="fd00::1"),
        build.v5([("10.0.0.1", "10.0.0.2", 1, 40, 9, 9, 40000, 80, 2, 6)] * 3),
    ]


def restated(payload):
    """IPFIX with the length that it now has, so that it is still taken for IPFIX."""
    return payload[:2] + len(payload).to_bytes(2) + payload[4:] if payload[:2] == b"\0\x0a" else payload


def next_case(seeds, chance):
    """An IPFIX file, or a sound capture of damaged messages and fragments."""
    is_file, payloads = chance.random() < 0.25, []
    for _ in range(MESSAGES_PER_CASE):
        version = 10 if is_file else chance.choice([9, 10, None])
        payload = random_records(version, chance) if version else chance.choice(seeds)
        payloads.append(
            restated(mutated(payload, chance, len(payload))) if chance.random() < 0.5 else payload
        )
    if is_file:
        return b"".join(payloads)
    packets = []
    for payload in payloads:
        packet = udp(*chance.choice([(build.ROUTER, build.COLLECTOR), [("fd00::1", 2055)] * 2]), payload)
        if chance.random() < 0.2:
            pieces = fragments(packet, 64, chance.randrange(4))
            packets += [mutated(one, chance, 60) if chance.random() < 0.2 else one for one in pieces]
        else:
            packets.append(packet)
    packets = list(filter(None, packets))
    return build.of_packets(packets, snap_length=chance.choice([1 << 18] * 4 + [54, 70, 150]))


def check(case, folder):
    """Read one case, and give its count of records."""
    path = folder / "case"
    path.write_bytes(case)
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        flows, (report,) = read_table([str(path)], ReadOptions())
    flows.validate(full=True)
    assert len(flows) == report.flows <= report.records_used
    assert report.flows or report.error or report.notices
    return report.records_used


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("captures", nargs="?")
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    seeds = built_seeds() + (found_seeds(arguments.captures) if arguments.captures else [])
    chance, folder = random.Random(arguments.seed), Path(tempfile.mkdtemp(prefix="flowguard-fuzz-"))
    check(build.capture(*seeds, random_records(10, chance)), folder)  # compiling is no hang
    print(f"A case that fails stays in {folder}", flush=True)
    records, deadline = 0, time.monotonic() + arguments.seconds
    for cases in itertools.count(1):
        faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
        records += check(next_case(seeds, chance), folder)
        if time.monotonic() > deadline:
            print(f"{cases:,} cases and {records:,} records: no fault")
            return shutil.rmtree(folder)


if __name__ == "__main__":
    main()
