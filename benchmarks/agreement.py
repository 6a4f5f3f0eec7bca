"""Check the built-in meter against nfstream, on every capture in a folder.

    python -m benchmarks.agreement CAPTURES [--verdicts]

nfstream reads the original file, with nothing of ours in between. With --verdicts, each capture that it reads
whole is also scanned with both meters. Prints one JSON object.
"""

import argparse
import json
import shutil
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
from nfstream import NFStreamer

import flowguard
from flowguard.addresses import from_text, to_text
from flowguard.flows import ACTIVE_TIMEOUT, IDLE_TIMEOUT, flow_table
from flowguard.protocols.ip import TCP, UDP
from flowguard.readers.capture.packets import USED
from flowguard.readers.capture.reader import is_capture
from flowguard.readers.capture.timeline import reread_blocks
from flowguard.readers.inputs import ReadOptions
from flowguard.readers.reading import read_table
from flowguard.readers.sources import Source, open_sources

SENDER = ["protocol", "ip", "port", "peer_ip", "peer_port"]
SIZES = {"size_min": "min_ps", "size_max": "max_ps", "size_std": "stddev_ps"}
GAPS = {"gap_mean": "mean_piat_ms", "gap_max": "max_piat_ms", "gap_std": "stddev_piat_ms"}
OUT_OF_ORDER = "time runs back"
GAP_ROUNDING = 0.0015  # nfstream's clock ticks in milliseconds, and a deviation can gain √2 of one


def nfstream_senders(source: Source) -> pd.DataFrame:
    """One row for each direction of each flow."""
    process = psutil.Process()
    processors = process.cpu_affinity()
    with tempfile.NamedTemporaryFile() as plain, source.open() as stream:
        shutil.copyfileobj(stream, plain)
        plain.flush()
        options = {"idle_timeout": IDLE_TIMEOUT, "active_timeout": ACTIVE_TIMEOUT, "accounting_mode": 1}
        try:
            flows = list(
                NFStreamer([plain.name], statistical_analysis=True, n_dissections=0, n_meters=1, **options)
            )
        except ValueError:  # it refuses the file
            flows = []
    process.cpu_affinity(processors)

    def column(name: str) -> list:
        return [getattr(flow, name) for flow in flows]

    table = {
        "start": 1000 * np.array(column("bidirectional_first_seen_ms"), np.uint64).astype(np.int64),
        "protocol": column("protocol"),
    }
    for side, theirs in (("src", "src2dst"), ("dst", "dst2src")):
        table |= {
            f"{side}_ip": from_text(pa.array(column(f"{side}_ip"), pa.string())),
            f"{side}_port": column(f"{side}_port"),
        }
        for ours, name in ({"packets": "packets", "bytes": "bytes"} | SIZES | GAPS).items():
            table[f"{side}_{ours}"] = np.array(column(f"{theirs}_{name}")) / (1000 if ours in GAPS else 1)
    return senders(flow_table(table))


def senders(flows: pa.Table) -> pd.DataFrame:
    halves = []
    for side, peer in (("src", "dst"), ("dst", "src")):
        half = {name: flows[f"{side}_{name}"] for name in ("port", "packets", "bytes", *SIZES, *GAPS)}
        half |= {"ip": to_text(flows[f"{side}_ip"]), "peer_ip": to_text(flows[f"{peer}_ip"])}
        half |= {"peer_port": flows[f"{peer}_port"], "protocol": flows["protocol"]}
        halves.append(pa.table(half | {"start": flows["start"].cast(pa.int64())}).to_pandas())
    both = pd.concat(halves)
    return both[both["packets"] > 0].assign(start=lambda frame: frame["start"] // 1000)


def quirks(source: Source) -> set[str]:
    """What the capture holds that nfstream is known to treat otherwise."""
    found, latest = set(), 0
    for block in reread_blocks([source]):
        packets = block.packets[block.packets["status"] == USED]
        clock = np.maximum.accumulate(np.append(latest, block.packets["time"] // 1_000_000))
        latest = clock[-1]
        tests = {
            "tunnel": packets["depth"] > 1,
            "size over 16 bits": packets["size"] > 0xFFFF,
            OUT_OF_ORDER: block.packets["time"] // 1_000_000 < clock[1:],
        }
        found |= {name for name, test in tests.items() if test.any()}
    return found


def compare(source: Source, totals: Counter[str], differences: dict[str, str]) -> bool:
    """Add one capture to the totals, and say whether nfstream read it whole."""
    path = source.report.path
    flows, (report,) = read_table([path], ReadOptions())
    ours, theirs, odd = senders(flows), nfstream_senders(source), quirks(source)
    totals["captures"] += 1
    if not report.records_used or theirs["packets"].sum() != report.records_used:
        return False

    ours, theirs = (frame[frame["protocol"].isin([TCP, UDP])] for frame in (ours, theirs))
    sums = [frame.groupby(SENDER)[["packets", "bytes"]].sum() for frame in (ours, theirs)]
    equal = sums[0].equals(sums[1])
    if not equal and (causes := odd - {OUT_OF_ORDER}):
        totals[f"misread_by_nfstream: {min(causes)}"] += 1
        return False
    totals["read_whole_by_nfstream"] += 1
    totals["equal_conversations"] += equal
    if not equal:
        differences[path] = "packets or bytes"

    keys = [*SENDER, "start", "packets", "bytes"]
    same = ours.merge(theirs, on=keys, suffixes=("", "_theirs"))
    close = np.ones(len(same), bool)
    for name in (*SIZES, *GAPS):
        close &= np.isclose(same[name], same[f"{name}_theirs"], rtol=1e-4, atol=GAP_ROUNDING)
    # nfstream moves a late packet's time up to the latest that it has seen in any flow.
    group = "out_of_order" if OUT_OF_ORDER in odd else "in_order"
    totals[f"{group}_directions"] += len(ours)
    totals[f"{group}_directions_with_same_bounds"] += len(same)
    totals[f"{group}_directions_with_same_statistics"] += int(close.sum())
    if OUT_OF_ORDER not in odd and not close.all():
        differences[path] = "statistics"
    return True


def compare_verdicts(path: str, totals: Counter[str], differences: dict[str, str]) -> None:
    """Each built-in flow against nfstream's flow between the same ends that began last before it."""
    frames = []
    for meter in ("builtin", "nfstream"):
        flows = flowguard.scan(path, meter=meter, all=True).flows
        has_ports = flows["protocol"].isin([TCP, UDP])
        src, dst = (
            flows[f"{side}_ip"].astype(str) + " " + flows[f"{side}_port"].where(has_ports, 0).astype(str)
            for side in ("src", "dst")
        )
        ends = (
            flows["protocol"].astype(str) + " " + src.where(src < dst, dst) + " " + dst.where(src < dst, src)
        )
        frames.append(
            flows[["start", "verdict"]].astype({"verdict": str}).assign(ends=ends).sort_values("start")
        )
    both = pd.merge_asof(*frames, on="start", by="ends")
    # Where packets are out of order, the built-in flow starts at the earliest and nfstream's at the first.
    following = pd.merge_asof(*frames, on="start", by="ends", direction="forward")
    agreed = int((both["verdict_x"] == both["verdict_y"].fillna(following["verdict_y"])).sum())
    totals["verdicts"] += len(both)
    totals["equal_verdicts"] += agreed
    if agreed < 0.98 * len(both):
        totals["captures_under_98_percent"] += 1
        differences[path] = f"{len(both) - agreed} of {len(both)} verdicts"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("captures", nargs="+", type=Path)
    parser.add_argument("--verdicts", action="store_true")
    arguments = parser.parse_args()
    totals, differences = Counter[str](), dict[str, str]()
    with open_sources(arguments.captures) as sources:
        whole = [
            source for source in sources if is_capture(source.head) and compare(source, totals, differences)
        ]
    for source in whole if arguments.verdicts else ():
        compare_verdicts(source.report.path, totals, differences)
    print(json.dumps(dict(totals) | {"differences": differences}, indent=1))


if __name__ == "__main__":
    main()
