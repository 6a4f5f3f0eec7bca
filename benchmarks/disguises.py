"""Whether a recording gets the same answer however it arrives.

    python -m benchmarks.disguises TRAFFIC [--every N] [--only DISGUISE]... [--model NAME]

TRAFFIC is a folder with a labels.csv. An attack is lost if the plain recording has a flagged flow between
hosts of the labelled attack and the disguised one has none. Incidents are gained where the disguised one has
more. The exit status is 1 if any attack is lost or any incident gained.
"""

import argparse
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks.disguising import DISGUISES, Files, Original, Renumbering
from flowguard import addresses
from flowguard.classes import BENIGN, LABELS
from flowguard.evaluation.recordings import Recording, read_labels
from flowguard.features.windows import time_order
from flowguard.flows import SCHEMA
from flowguard.model.catalog import open_model
from flowguard.model.folder import Model
from flowguard.pipeline.analysis import analyse
from flowguard.pipeline.input_set import InputSet
from flowguard.pipeline.settings import Settings
from flowguard.pipeline.watcher import Watcher
from flowguard.readers.inputs import InputReport, ReadOptions
from flowguard.readers.nfstream.naming import Namer
from flowguard.readers.reading import read_table
from flowguard.readers.sources import Source
from flowguard.reports.result import Result
from flowguard.runtime.hashing import combine
from flowguard.runtime.parallel import usable_cores

COLUMNS = ("recordings", "other flow counts", "attacks found", "attacks lost", "incidents gained")
FAULTS = ("other flow counts", "attacks lost", "incidents gained")


@dataclass
class Scan:
    """A scan without application names, which change no verdict. It is scored only when asked."""

    files: Files
    model: Model

    @cached_property
    def flows(self) -> pa.Table:
        """In an order, and with columns, that say nothing of the files."""
        flows = read_table([str(path) for path in self.files], ReadOptions())[0].select(SCHEMA.names)
        flows = flows.take(time_order(flows)).set_column(1, "row", pa.nulls(len(flows), pa.int64()))
        return flows.set_column(0, "input", pa.array(np.zeros(len(flows), np.int32)))

    @cached_property
    def result(self) -> Result:
        inputs = InputSet([Source(0, InputReport("flows"), b"", 0, Path())], Namer([]))
        return analyse([inputs], [(inputs, self.flows)], self.model, Settings(), Watcher())

    def finds(self, attack: pa.Table, renumbering: Renumbering | None = None) -> bool:
        wanted = _host_pairs(attack, renumbering)
        return any(np.isin(_host_pairs(flagged), wanted).any() for flagged in self.result.findings.reported())


def _host_pairs(flows: pa.Table, renumbering: Renumbering | None = None) -> np.ndarray:
    ends = [addresses.halves(flows[name]) for name in ("src_ip", "dst_ip")]
    src, dst = (combine(*(renumbering(end) if renumbering else end).T) for end in ends)
    return np.asarray(src + dst)


def _with_side_logs(path: Path) -> Files:
    beside = path.parent.glob(path.name.replace("conn.", "*.")) if "conn." in path.name else []
    return [path, *sorted(set(beside) - {path})]


def compare(recording: Recording, names: list[str], model: Model, seed: int) -> Iterator[tuple[str, Counter]]:
    """For each disguise, what the recording adds to COLUMNS."""
    flows, labels = recording.read()
    attack = flows.filter(labels > LABELS.index(BENIGN))
    with tempfile.TemporaryDirectory() as folder:
        original = Original(_with_side_logs(recording.path), Path(folder), seed)
        plain_scans: dict[Path, Scan] = {}
        for name in names if len(flows) else ():
            disguised = DISGUISES[name](original)
            plain = plain_scans.setdefault(disguised.plain[0], Scan(disguised.plain, model))
            if not len(plain.flows):
                continue
            scan = Scan(disguised.files, model)
            if scan.flows.equals(plain.flows):
                scan = plain
            found = len(attack) > 0 and plain.finds(attack)
            lost = found and not scan.finds(attack, disguised.renumbering)
            incidents = 0 if scan is plain else len(scan.result.incidents)
            gained = incidents and max(incidents - len(plain.result.incidents), 0)
            counts = (1, len(scan.flows) != len(plain.flows), found, lost, gained)
            yield name, Counter(dict(zip(COLUMNS, map(int, counts), strict=True)))


def _compared(numbered: tuple[int, Recording], names: list[str], model: str) -> list[tuple[str, Counter]]:
    seed, recording = numbered
    return list(compare(recording, names, open_model(model), seed))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("traffic", type=Path)
    parser.add_argument("--every", type=int, default=1, help="take only every Nth recording")
    parser.add_argument("--only", action="append", choices=DISGUISES)
    parser.add_argument("--model", default="general")
    arguments = parser.parse_args()

    recordings = list(enumerate(read_labels(arguments.traffic)))[:: arguments.every]
    work = partial(_compared, names=arguments.only or list(DISGUISES), model=arguments.model)
    totals: dict[str, Counter] = defaultdict(Counter)
    with ProcessPoolExecutor(usable_cores(), get_context("spawn")) as pool:
        for (_, recording), result in zip(recordings, pool.map(work, recordings), strict=True):
            for name, counts in result:
                totals[name] += counts
                if faults := [f"{column}: {counts[column]}" for column in FAULTS if counts[column]]:
                    path = recording.path.relative_to(arguments.traffic)
                    print(f"{path} ({recording.kind}), {name}: {', '.join(faults)}", flush=True)

    print(f"\n| Disguise | {' | '.join(map(str.capitalize, COLUMNS))} |\n|---|{'---|' * len(COLUMNS)}")
    for name, counts in totals.items():
        print(f"| {name} | {' | '.join(f'{counts[column]:,}' for column in COLUMNS)} |")
    return int(any(counts["attacks lost"] or counts["incidents gained"] for counts in totals.values()))


if __name__ == "__main__":
    sys.exit(main())
