"""Write a large synthetic nfdump CSV, for timing the reader.

    python -m benchmarks.exports_inputs OUT.csv [--rows N] [--columns 48|10] [--shuffle]

5,000 clients talk to 200,000 servers at 2,000 flows a second. Nine flows in ten are answered, so there are
1.9 one-way rows to a flow. Rows come in the order that flows end, as a collector writes them.
"""

import argparse
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from flowguard import addresses
from flowguard.readers.exports.tools.nfdump import NFDUMP
from flowguard.runtime.files import atomic_output

START_MS = 1_700_000_000_000
FLOWS_PER_SECOND = 2_000
CHUNK = 100_000  # flows
_MAC = "00:00:00:00:00:00"
_FILLERS = {
    "nh": "0.0.0.0",
    "nhb": "0.0.0.0",
    "ra": "10.0.0.1",
    "eng": "0/0",
    "tr": "1970-01-01 00:00:00.000",
}
_FILLERS |= dict.fromkeys(["ismc", "odmc", "idmc", "osmc"], _MAC) | dict.fromkeys(
    ["cl", "sl", "al"], "    0.000"
)
_FILLERS |= {f"mpls{label}": "0-0-0" for label in range(1, 11)}


def write_nfdump_csv(path: Path, rows: int = 5_000_000, columns: int = 48, shuffle: bool = False) -> None:
    """`columns` is 48 for the layout up to nfdump 1.7.4, or 10 for the later one."""
    layouts = [names.split() for names in NFDUMP.headerless.values()]
    names = next(layout for layout in layouts if len(layout) == columns)
    random = np.random.default_rng(0)
    servers = draw_servers(random)
    options = csv.WriteOptions(include_header=False, quoting_style="none")
    with atomic_output(path) as stream:
        stream.write(",".join(names).encode() + b"\n")
        written = flows = 0
        while written < rows:
            records = _records(random, servers, flows)
            order = random.permutation(len(records)) if shuffle else pc.sort_indices(records["end"])
            records = records.take(order)[: rows - written]
            csv.write_csv(_spelled(records, names), stream, options)
            written, flows = written + len(records), flows + CHUNK


def draw_servers(random: np.random.Generator) -> np.ndarray:
    return random.integers(0x2D000000, 0x5F000000, 200_000)


def draw_sides(
    random: np.random.Generator, servers: np.ndarray, flows_before: int
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray], np.ndarray]:
    """Of the next CHUNK flows: the requests, the replies, and which of those were sent."""
    start = START_MS + (flows_before + np.arange(CHUNK)) * 1000 // FLOWS_PER_SECOND
    port = random.choice([443, 53, 80, 22, 445], CHUNK, p=[0.5, 0.3, 0.14, 0.03, 0.03])
    tcp, answered = port != 53, random.random(CHUNK) < 0.9
    packets = np.where(tcp & answered, 4 + random.geometric(0.05, CHUNK), 1)
    request = {
        "start": start,
        "end": start + np.where(packets > 1, random.exponential(3000, CHUNK), 0).astype(np.int64),
        "protocol": np.where(tcp, 6, 17),
        "flags": np.where(tcp, np.where(answered, 2, 1), 0),
        "src": 0x0A000000 + random.integers(2, 5002, CHUNK),
        "src_port": random.integers(32768, 61000, CHUNK),
        "dst": servers[(len(servers) ** random.random(CHUNK)).astype(int) - 1],  # a few are very popular
        "dst_port": port,
        "packets": packets,
        "bytes": packets * np.where(packets > 1, random.integers(60, 300, CHUNK), 60),
    }
    delay = random.integers(0, 40, CHUNK)
    reply = request | {
        "start": start + delay,
        "end": request["end"] + delay,
        "src": request["dst"],
        "src_port": port,
        "dst": request["src"],
        "dst_port": request["src_port"],
        "bytes": packets * random.integers(80, 1400, CHUNK),
    }
    return request, reply, answered


def _records(random: np.random.Generator, servers: np.ndarray, flows_before: int) -> pa.Table:
    request, reply, answered = draw_sides(random, servers, flows_before)
    return pa.concat_tables([pa.table(request), pa.table(reply).filter(answered)]).combine_chunks()


def _spelled(records: pa.Table, names: list[str]) -> pa.Table:
    def address(name: str) -> pa.Array:
        low = records[name].to_numpy() | addresses.IPV4_MAPPED
        return addresses.to_text(addresses.from_halves(np.stack([np.zeros_like(low), low], axis=1)))

    def time(name: str, unit: str) -> pa.ChunkedArray:
        return records[name].cast(pa.timestamp("ms")).cast(pa.timestamp(unit), safe=False)

    milliseconds = pc.subtract(records["end"], records["start"])
    fraction = pc.utf8_lpad(pa.array(milliseconds.to_numpy() % 1000).cast(pa.string()), 3, "0")
    duration = pc.binary_join_element_wise(pc.divide(milliseconds, 1000).cast(pa.string()), fraction, ".")
    known = {
        "ts": time("start", "s"),
        "te": time("end", "s"),
        "firstSeen": time("start", "ms"),
        "pr": pc.if_else(pc.equal(records["protocol"], 6), "TCP", "UDP"),
        "proto": records["protocol"],
        "flg": pa.array(["........", "......S.", "...AP.SF"]).take(records["flags"]),
        "flows": pa.repeat("1", len(records)),
    }
    for spellings, column in {
        ("td", "duration"): duration,
        ("sa", "srcAddr"): address("src"),
        ("da", "dstAddr"): address("dst"),
        ("sp", "srcPort"): records["src_port"],
        ("dp", "dstPort"): records["dst_port"],
        ("ipkt", "packets"): records["packets"],
        ("ibyt", "bytes"): records["bytes"],
    }.items():
        known |= dict.fromkeys(spellings, column)
    return pa.table(
        {
            name: known[name] if name in known else pa.repeat(_FILLERS.get(name, "0"), len(records))
            for name in names
        }
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--columns", type=int, choices=(48, 10), default=48)
    parser.add_argument("--shuffle", action="store_true", help="mix the rows of each 50 seconds")
    arguments = parser.parse_args()
    write_nfdump_csv(arguments.out, arguments.rows, arguments.columns, arguments.shuffle)


if __name__ == "__main__":
    main()
