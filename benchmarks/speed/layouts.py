"""Write a capture's flows, copied to a million an hour, in an export's layout.

python -m benchmarks.speed.layouts CAPTURE OUT LAYOUT FLOWS
"""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.inputs import HOUR, START
from flowguard.addresses import PRIVATE_NETWORKS, from_halves, halves, to_text, within
from flowguard.flows import MICROSECONDS, numbers
from flowguard.protocols.ip import TCP, UDP
from flowguard.readers.batches import with_columns
from flowguard.readers.flow_file import save_flows
from flowguard.readers.inputs import ReadOptions
from flowguard.readers.reading import read_table
from flowguard.runtime.files import atomic_output

FLOWS_PER_HOUR, BATCH = 1_000_000, 100_000

Batches = Iterator[pa.Table]

# Each export's column, and the column of `_frame` that fills it.
ZEEK = {
    "ts": "seconds", "uid": "uid", "id.orig_h": "src_ip", "id.orig_p": "src_port", "id.resp_h": "dst_ip",
    "id.resp_p": "dst_port", "proto": "name", "duration": "duration", "conn_state": "state",
    "history": "history", "orig_pkts": "src_packets", "orig_ip_bytes": "src_bytes",
    "resp_pkts": "dst_packets", "resp_ip_bytes": "dst_bytes",
}  # fmt: skip
NF = {
    "IPV4_SRC_ADDR": "src_ip", "L4_SRC_PORT": "src_port", "IPV4_DST_ADDR": "dst_ip",
    "L4_DST_PORT": "dst_port", "PROTOCOL": "protocol", "IN_BYTES": "src_bytes", "IN_PKTS": "src_packets",
    "OUT_BYTES": "dst_bytes", "OUT_PKTS": "dst_packets", "TCP_FLAGS": "src_flags",
    "FLOW_START_MILLISECONDS": "first_ms", "FLOW_END_MILLISECONDS": "last_ms",
}  # fmt: skip
CIC = {
    "Src IP": "src_ip", "Src Port": "src_port", "Dst IP": "dst_ip", "Dst Port": "dst_port",
    "Protocol": "protocol", "Timestamp": "start", "Flow Duration": "duration",
    "Tot Fwd Pkts": "src_packets", "Tot Bwd Pkts": "dst_packets",
    "TotLen Fwd Pkts": "src_bytes", "TotLen Bwd Pkts": "dst_bytes",
    **{
        f"{way} {what} {statistic.title()}": f"{side}_{own}_{statistic}"
        for side, way in (("src", "Fwd"), ("dst", "Bwd"))
        for what, own, statistics in (("Pkt Len", "size", "min max std"), ("IAT", "gap", "mean max std"))
        for statistic in statistics.split()
    },
}  # fmt: skip
CIC_WIDTH = 84


def _copied(real: pa.Table, flows: int) -> Batches:
    """Many sites, each of which repeats the capture's first hour from a moment of its own."""
    random, real = np.random.default_rng(0), real.filter(numbers(real, "start", 0) < START + HOUR)
    starts, clients = numbers(real, "start", 0), real["src_ip"].unique()
    site, row = np.divmod(np.arange(FLOWS_PER_HOUR), len(real))
    subnets = random.permutation(max(site[-1] + 1, 256)).astype(np.uint64)[site] << 8
    for hour, written in enumerate(range(0, flows, FLOWS_PER_HOUR)):
        times = START + hour * HOUR + (starts[row] + random.integers(HOUR, size=site[-1] + 1)[site]) % HOUR
        order = np.argsort(times)[: flows - written]
        for chosen in np.split(order, range(BATCH, len(order), BATCH)):
            drawn = real.take(row[chosen])
            moved = {end: _renumbered(drawn[end], clients, subnets[chosen]) for end in ("src_ip", "dst_ip")}
            yield with_columns(drawn, moved | {"start": pa.array(times[chosen], real["start"].type)})


def _renumbered(addresses: pa.ChunkedArray, clients: pa.Array, subnets: np.ndarray) -> pa.Array:
    """A site has hosts of its own, or each would seem as busy as a scanner. Outside servers are shared."""
    words = halves(addresses)
    words[:, 1] ^= subnets * (within(words, PRIVATE_NETWORKS) | np.asarray(pc.is_in(addresses, clients)))
    return from_halves(words)


def _frame(batches: Batches, columns: dict[str, str]) -> pd.DataFrame:
    flows = pa.concat_tables(batches)
    frame = flows.to_pandas().assign(**{end: to_text(flows[end]).to_pandas() for end in ("src_ip", "dst_ip")})
    frame["seconds"] = frame["start"].astype("int64") / MICROSECONDS
    frame["first_ms"] = (frame["seconds"] * 1000).astype("int64")
    frame["last_ms"] = frame["first_ms"] + (frame["duration"] * 1000).astype("int64")
    frame["name"] = frame["protocol"].map({TCP: "tcp", UDP: "udp"}).fillna("icmp")
    frame["uid"] = "C" + frame.index.astype(str)
    frame["state"], frame["history"] = np.where(
        frame["dst_packets"] > 0, [["SF"], ["ShADadFf"]], [["S0"], ["S"]]
    )
    return pd.DataFrame({name: frame[source] for name, source in columns.items()})


def _zeek(batches: Batches, stream: BinaryIO) -> None:
    stream.write("\t".join(["#separator \\x09\n#path", "conn\n#fields", *ZEEK]).encode() + b"\n")
    _frame(batches, ZEEK).to_csv(stream, sep="\t", header=False, index=False, float_format="%.6f")


def _cicflowmeter(batches: Batches, stream: BinaryIO) -> None:
    """The columns that flowguard does not read are all zeros, which are quicker to pass than real ones."""
    frame = _frame(batches, CIC)
    frame[[name for name in CIC if "IAT" in name or "Duration" in name]] *= MICROSECONDS
    frame = frame.assign(**{f"Other {place}": 0 for place in range(len(CIC), CIC_WIDTH)})
    frame.round({"Flow Duration": 0}).to_csv(stream, index=False, date_format="%d/%m/%Y %I:%M:%S %p")


WRITERS: dict[str, Callable[[Batches, BinaryIO], object]] = {
    "zeek.log": _zeek,
    "zeek.json": lambda batches, stream: _frame(batches, ZEEK).to_json(stream, orient="records", lines=True),
    "nprobe.csv": lambda batches, stream: _frame(batches, NF).to_csv(stream, index=False),
    "cicflowmeter.csv": _cicflowmeter,
    "saved.csv": lambda batches, stream: save_flows(batches, ["ordinary.pcap"], [], stream, "csv"),
    "saved.parquet": lambda batches, stream: save_flows(batches, ["ordinary.pcap"], [], stream, "parquet"),
    "labelled.csv": lambda batches, stream: (
        _frame(batches, NF)
        .assign(Attack=lambda frame: np.where(frame["OUT_PKTS"] > 0, "Benign", "scan"))
        .to_csv(stream, index=False)
    ),
}


def main() -> None:
    capture, out, layout, flows = sys.argv[1:]
    real, _ = read_table([capture], ReadOptions())
    with atomic_output(Path(out)) as stream:
        WRITERS[layout](_copied(real.combine_chunks(), int(flows)), stream)


if __name__ == "__main__":
    main()
