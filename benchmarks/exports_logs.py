"""Time `convert` on the logs of clouds, firewalls and SIEMs.

    python -m benchmarks.exports_logs [--records N] [--runs N] [--only TEXT]

The target is 200,000 records a second, or pandas' speed, which is measured where the first is missed. Both
times are of whole processes. pandas only splits the text or decodes the JSON: it does not unwrap, convert or
join. The traffic is `exports_inputs`'s.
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
from benchmarks.log_spellings import SPELLINGS, Spelling, write_log
from benchmarks.speed.measure import COST_COLUMNS, at_least, machine, measure, table
from benchmarks.speed.programs import convert
from flowguard import addresses

TARGET = 200  # thousand records a second
_COLUMNS = ("Format", "Records", "MB", *COST_COLUMNS, "Thousand records a second", "Times pandas' speed")
_COMPILED = ("FortiGate", "PAN-OS, syslog")  # between them, they use every kernel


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
    return write_log(path, spelling, made_up_flows(flows))


def _row(name: str, records: int, runs: int, folder: Path) -> list[str]:
    spelling, path, output = SPELLINGS[name], folder / "log", folder / "flows.parquet"
    flows = records // 2 if spelling.one_way or spelling.between_lists else records
    with ProcessPoolExecutor(1) as writer:  # the timed processes would inherit this one's peak memory
        records = writer.submit(_write, path, spelling, flows).result()
    cost = measure(*convert(path, output), runs=runs)
    if (read := pq.read_metadata(output).num_rows) < 0.99 * flows:  # a few share their ports by chance
        raise SystemExit(f"{name}: {read:,} of {flows:,} flows were read")
    rate, against_pandas = records / cost.seconds / 1000, ""
    if rate < TARGET:
        parse = f"import sys, pandas; path = sys.argv[1]; pandas.{spelling.peer}"
        peer = measure(sys.executable, "-c", parse, path, runs=runs)
        against_pandas = at_least(peer.seconds / cost.seconds, 1)
    size = path.stat().st_size / 1e6
    return [name, f"{records:,}", f"{size:.0f}", *cost.cells, f"{rate:.0f}", against_pandas]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--records", type=int, default=1_000_000, help="roughly")
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--only", default="", help="the formats with this in their names")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="flowguard-logs-") as name:
        folder = Path(name)
        for each in _COMPILED:  # so that no timed run has to compile
            _row(each, 5000, 1, folder)
        chosen = [each for each in SPELLINGS if arguments.only in each]
        rows = [_row(each, arguments.records, arguments.runs, folder) for each in chosen]
    print(machine(), table(_COLUMNS, rows), sep="\n\n")


if __name__ == "__main__":
    main()
