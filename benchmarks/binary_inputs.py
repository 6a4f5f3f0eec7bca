"""Time `convert` on the same flow records in each binary format, beside nfdump's CSV of them.

    python -m benchmarks.binary_inputs [--records 2000000] [--runs 1]

The records are those of `benchmarks.exports_inputs`. Times are of the whole command, its start included.
An sFlow sample and an nfcapd record hold one packet of each. nfcapd needs nfpcapd and nfdump.
"""

import argparse
import re
import shutil
import struct
import subprocess
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks.exports_inputs import START_MS, _records, write_nfdump_csv
from benchmarks.speed.measure import COST_COLUMNS, Cost, at_least, machine, race, table
from benchmarks.speed.programs import convert
from examples.packets import ethernet, pcap, udp

TARGET = 200  # thousand records a second
_BOOT_MS = START_MS - 3_600_000
_FLAGS = np.array([0, 0x02, 0x1B])
_PCAP_HEADER = 24
_TEMPLATE_EVERY = 20  # messages
_CHUNK = 100_000  # flows, as `_records` makes them
# A field's name, type and element.
_KEY = [("src", ">u4", 8), ("dst", ">u4", 12), ("src_port", ">u2", 7), ("dst_port", ">u2", 11)]
_KEY += [("protocol", "u1", 4), ("flags", "u1", 6), ("interfaces", ">u2", 10)]
_V9 = [*_KEY, ("packets", ">u4", 2), ("bytes", ">u4", 1), ("first", ">u4", 22), ("last", ">u4", 21)]
_IPFIX = [*_KEY, ("packets", ">u8", 2), ("bytes", ">u8", 1), ("start", ">u8", 152), ("end", ">u8", 153)]
_V5 = """src:>u4 dst:>u4 hop:>u8 packets:>u4 bytes:>u4 first:>u4 last:>u4 src_port:>u2 dst_port:>u2 pad:u1
    flags:u1 protocol:u1 rest:V9"""
_FRAME = """macs:V12 type:>u2 version:>u2 size:>u2 id:>u4 hops:u1 protocol:u1 sum:>u2 src:>u4 dst:>u4
    src_port:>u2 dst_port:>u2 sequence:>u8 offset:u1 flags:u1 rest:V80"""
_SAMPLE = """sample:>u4 sample_size:>u4 number:>u8 rate:>u4 pool:V16 records:>u4 header:>u4 header_size:>u4
    link:>u4 wire:>u4 stripped:>u4 captured:>u4"""
_CONSTANTS = {"type": 0x800, "version": 0x4500, "size": 114, "offset": 0x50, "sample": 1, "sample_size": 184}
_CONSTANTS |= {
    "rate": 100,
    "records": 1,
    "header": 1,
    "header_size": 144,
    "link": 1,
    "wire": 128,
    "captured": 128,
}

Message = Callable[[int, int, np.ndarray], bytes]  # from its number, its time in ms and its records


def _chunks(count: int) -> Iterator[pa.Table]:
    random = np.random.default_rng(0)
    servers, flows = random.integers(0x2D000000, 0x5F000000, 200_000), 0
    while count:
        records = _records(random, servers, flows).sort_by("end")[:count]
        yield records
        count, flows = count - len(records), flows + _CHUNK


def _packed(records: pa.Table, layout: np.dtype) -> np.ndarray:
    columns = {name: records[name].to_numpy() for name in records.column_names}
    columns |= {"first": columns["start"] - _BOOT_MS, "last": columns["end"] - _BOOT_MS}
    columns |= {"flags": _FLAGS[columns["flags"]], "seconds": columns["end"] // 1000}
    packed = np.zeros(len(records), layout)
    for name, values in (columns | _CONSTANTS | {"length": 128, "whole": 128}).items():
        if name in (layout.names or ()):
            packed[name] = values
    return packed


def _layout(fields: str) -> np.dtype:
    return np.dtype([tuple(field.split(":")) for field in fields.split()])


def _v5(number: int, time: int, records: np.ndarray) -> bytes:
    header = (5, len(records), time - _BOOT_MS, time // 1000, time % 1000 * 10**6, number)
    return struct.pack(">HHIIII4x", *header) + records.tobytes()


def _templated(version: int, number: int, time: int, records: np.ndarray) -> bytes:
    fields = _V9 if version == 9 else _IPFIX
    sets = struct.pack(">HH", 256, 4 + records.nbytes) + records.tobytes()
    if number % _TEMPLATE_EVERY == 0:
        body = b"".join(struct.pack(">HH", element, np.dtype(kind).itemsize) for _, kind, element in fields)
        sets = struct.pack(">HHHH", 0 if version == 9 else 2, 8 + len(body), 256, len(fields)) + body + sets
    if version == 9:
        return (
            struct.pack(">HHIII4x", 9, len(records), time // 1000 * 1000 - _BOOT_MS, time // 1000, number)
            + sets
        )
    return struct.pack(">HHII4x", 10, 16 + len(sets), time // 1000, number) + sets


def _sflow(number: int, _: int, samples: np.ndarray) -> bytes:
    return struct.pack(">III4xI4xI", 5, 1, 0x0A000001, number, len(samples)) + samples.tobytes()


def _write(path: Path, count: int, layout: np.dtype, message: Message) -> None:
    """In messages that fit one Ethernet frame."""
    size, number = 1400 // layout.itemsize, 0
    with path.open("wb") as file:
        file.write(pcap([]) if path.suffix == ".pcap" else b"")
        for records in _chunks(count):
            packed, ends = _packed(records, layout), records["end"].to_numpy()
            for first in range(0, len(packed), size):
                time = int(ends[first : first + size][-1])
                content, number = message(number, time, packed[first : first + size]), number + 1
                if path.suffix == ".pcap":
                    frame = ethernet(udp(("10.0.0.1", 50000), ("10.0.0.2", 2055), content))
                    content = pcap([(time / 1000, frame)])[_PCAP_HEADER:]
                file.write(content)


def _write_nfcapd(folder: Path, count: int) -> None:
    layout, packets = _layout(f"seconds:<u4 fraction:<u4 length:<u4 whole:<u4 {_FRAME}"), folder / "packets"
    with packets.open("wb") as file:
        file.write(pcap([]))
        for records in _chunks(count):
            packed = _packed(records, layout)
            packed["sequence"] = np.where(packed["protocol"] == 17, 94 << 48, 0)  # UDP's length
            file.write(packed.data)
    (folder / "nfcapd").mkdir(exist_ok=True)
    subprocess.run(["nfpcapd", "-r", packets, "-w", folder / "nfcapd"], check=True, capture_output=True)
    packets.unlink()


def write_inputs(folder: Path, count: int) -> dict[str, Path]:
    v9, ipfix = (np.dtype([field[:2] for field in fields]) for fields in (_V9, _IPFIX))
    formats: dict[str, tuple[str, np.dtype, Message]] = {
        "NetFlow v5": ("v5.pcap", _layout(_V5), _v5),
        "NetFlow v9": ("v9.pcap", v9, partial(_templated, 9)),
        "IPFIX": ("ipfix.pcap", ipfix, partial(_templated, 10)),
        "IPFIX file": ("flows.ipfix", ipfix, partial(_templated, 10)),
        "sFlow": ("sflow.pcap", _layout(f"{_SAMPLE} {_FRAME}"), _sflow),
    }
    write_nfdump_csv(text := folder / "flows.csv", count, columns=10)
    with zipfile.ZipFile(folder / "flows.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.write(text, text.name)
    with tarfile.open(folder / "flows.tgz", "w:gz", compresslevel=1) as tar:
        tar.add(text, text.name)
    paths = {
        "nfdump's CSV": text,
        "The CSV in a zip": folder / "flows.zip",
        "The CSV in a tar.gz": folder / "flows.tgz",
    }
    for title, (name, layout, message) in formats.items():
        paths[title] = folder / name
        _write(paths[title], count, layout, message)
    if shutil.which("nfpcapd") and shutil.which("nfdump"):
        _write_nfcapd(folder, count)
        paths["nfcapd"] = folder / "nfcapd"
    return paths


def _costs(folder: Path, count: int, runs: int) -> dict[str, Cost]:
    (folder / "small").mkdir()
    with ProcessPoolExecutor(1) as pool:  # the timed commands would inherit this one's peak memory
        small = pool.submit(write_inputs, folder / "small", 1000).result()
        paths = pool.submit(write_inputs, folder, count).result()
    race({name: convert(small[name]) for name in ("IPFIX file", "NetFlow v9", "sFlow")}, 1)  # to compile
    return race({title: convert(path) for title, path in paths.items()}, runs)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--records", type=int, default=2_000_000)
    parser.add_argument("--runs", type=int, default=1)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="flowguard-binary-") as folder:
        costs = _costs(Path(folder), arguments.records, arguments.runs)
    rows = []
    for title, cost in costs.items():
        used = int(re.findall(r"used: ([\d,]+),", cost.output)[-1].replace(",", ""))
        rate, ratio = (
            at_least(used / cost.seconds / 1000, TARGET),
            cost.seconds / costs["nfdump's CSV"].seconds,
        )
        rows.append([title, f"{used:,}", *cost.cells, rate, f"{ratio:.2f}"])
    print(machine(), end="\n\n")
    print(table(["Input", "Records", *COST_COLUMNS, "Thousand records a second", "Time, in the CSV's"], rows))


if __name__ == "__main__":
    main()
