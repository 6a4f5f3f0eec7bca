"""Time `convert` on the logs of clouds, firewalls and SIEMs, beside pandas parsing the same file.

    python -m benchmarks.exports_logs [--flows N] [--runs N] [--only TEXT]

The target is 200,000 records a second, or pandas' speed. Both times are of whole processes. pandas only
splits the text or decodes the JSON: it does not unwrap, convert or join. The traffic is `exports_inputs`'s.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.exports_inputs import CHUNK, draw_servers, draw_sides
from benchmarks.log_spellings import SPELLINGS, Spelling, spelled
from benchmarks.speed.measure import FLOWGUARD, race
from flowguard import addresses
from flowguard.flows import numbers

TARGET = 200_000  # records a second
_COLUMNS = (
    "Format | Records | MB | Records a second | Per CPU second | Peak GB | Times pandas' speed | Its peak GB"
)


def made_up_flows(count: int) -> Iterator[pa.Table]:
    random = np.random.default_rng(0)
    servers = draw_servers(random)
    for done in range(0, count, CHUNK):
        request, reply, answered = draw_sides(random, servers, done)
        flows = {
            "start": pa.array(request["start"] * 1000, pa.timestamp("us", "UTC")),
            "duration": (request["end"] - request["start"]) / 1000,
            "protocol": request["protocol"],
        }
        for side, record, spoke in (("src", request, True), ("dst", reply, answered)):
            low = (record["src"] | addresses.IPV4_MAPPED).astype(np.uint64)
            flows[f"{side}_ip"] = addresses.from_halves(np.stack([np.zeros_like(low), low], axis=1))
            flows[f"{side}_port"] = record["src_port"]
            flows |= {f"{side}_{what}": record[what] * spoke for what in ("packets", "bytes")}
        yield pa.table(flows)[: count - done]


def _write(path: Path, spelling: Spelling, flows: int) -> int:
    """How many records it wrote."""
    with path.open("w") as file:
        file.writelines(spelled(spelling, made_up_flows(flows)))
    if spelling.one_way:
        return flows + sum(int(np.sum(numbers(each, "dst_packets", 0) > 0)) for each in made_up_flows(flows))
    return flows * (2 if spelling.between_lists else 1)  # Azure logs a flow's beginning and its end


def _row(name: str, spelling: Spelling, flows: int, runs: int, folder: Path) -> list[str]:
    path, output = folder / "log", folder / "flows.parquet"
    with ProcessPoolExecutor(1) as writer:  # the timed processes would inherit this one's peak memory
        records = writer.submit(_write, path, spelling, flows).result()
    parse = f"import sys, pandas; path = sys.argv[1]; pandas.{spelling.peer}"
    commands = {
        "ours": (*FLOWGUARD, "convert", path, "-o", output),
        "peer": (sys.executable, "-c", parse, path),
    }
    ours, peer = race(commands, runs).values()
    if (read := pq.read_metadata(output).num_rows) < 0.99 * flows:  # a few share their ports by chance
        raise SystemExit(f"{name}: {read:,} of {flows:,} flows were read")
    rate, ratio = records / ours.seconds, peer.seconds / ours.seconds
    figures = (records, path.stat().st_size / 1e6, round(rate, -3), round(records / ours.cpu_seconds, -3))
    verdict = "" if rate >= TARGET or ratio >= 1 else " (**missed**)"
    rest = [f"{ours.gigabytes:.2f}", f"{ratio:.1f}{verdict}", f"{peer.gigabytes:.2f}"]
    return [name, *(f"{figure:,.0f}" for figure in figures), *rest]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--flows", type=int, default=1_000_000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", default="", help="the formats with this in their names")
    arguments = parser.parse_args()
    print(f"| {_COLUMNS} |\n|---|{'--:|' * _COLUMNS.count('|')}")
    with tempfile.TemporaryDirectory(prefix="flowguard-logs-") as folder:
        for name, spelling in SPELLINGS.items():
            if arguments.only in name:
                cells = _row(name, spelling, arguments.flows, arguments.runs, Path(folder))
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
