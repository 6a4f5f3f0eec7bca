"""Does an nfdump export of a capture get the same verdicts as the capture?

    python -m benchmarks.exports_agreement TRAFFIC [--each N] [--seed N]

TRAFFIC is a folder of recordings with a labels.csv. N attack and N ordinary captures are drawn, each from
another publisher, and exported with `nfpcapd` and `nfdump -o csv`. Each flow of a capture is compared with
the export's flow of the same conversation that starts nearest to it. One that has none disagrees.
"""

import argparse
import os
import random
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import flowguard
from flowguard.evaluation.recordings import ORDINARY_KINDS, Recording, read_labels
from flowguard.readers.inputs import ReadOptions
from flowguard.readers.reading import read_table
from flowguard.readers.sources import open_sources

FEWEST_FLOWS, MOST_FLOWS = 20, 20_000
_READ_ALIKE = ["src_ip", "src_port", "src_packets", "dst_packets"]


def export(capture: Path, folder: Path) -> Path | None:
    """None if nfpcapd cannot read the capture, as with some link types."""
    plain, records, table = folder / "capture.pcap", folder / "nfcapd", folder / "flows.csv"
    with open_sources([str(capture)]) as (source,), source.open() as stream, plain.open("wb") as copy:
        shutil.copyfileobj(stream, copy)
    records.mkdir()
    in_utc = os.environ | {"TZ": "UTC"}
    subprocess.run(["nfpcapd", "-r", plain, "-w", records], capture_output=True, env=in_utc, timeout=120)
    done = subprocess.run(
        ["nfdump", "-R", records, "-o", "csv"], capture_output=True, env=in_utc, timeout=120
    )
    table.write_bytes(done.stdout)
    return table if done.returncode == 0 and b"No matching flows" not in done.stdout else None


def matched(capture: pd.DataFrame, exported: pd.DataFrame) -> pd.DataFrame:
    """The capture's flows, with the export's beside them under the suffix _export."""
    exported = exported.assign(start=exported["start"] + pd.Timedelta(seconds=0.5))  # it rounds down
    return pd.merge_asof(
        capture.sort_values("start"),
        exported.sort_values("start"),
        on="start",
        by="community_id",
        direction="nearest",
        suffixes=("", "_export"),
    )


def compare(recording: Recording, table: Path) -> dict[str, object]:
    flows = matched(*(flowguard.scan(path, all=True).flows for path in (recording.path, table)))
    found = flows["verdict_export"].notna()
    flagged, flagged_export = flows["verdict"] != "benign", found & (flows["verdict_export"] != "benign")
    alike = [(flows[name] == flows[f"{name}_export"]).fillna(False) for name in _READ_ALIKE]
    return {
        "capture": f"{recording.path.parent.name}/{recording.path.name}"[:50],
        "class": recording.kind,
        "flows": len(flows),
        "exported": found.sum(),
        "read alike": np.logical_and.reduce(alike).sum(),
        "flagged": flagged.sum(),
        "flagged in export": flagged_export.sum(),
        "same answer": (found & (flagged == flagged_export)).sum(),
    }


def drawn(recordings: list[Recording], count: int) -> Iterator[dict[str, object]]:
    publishers: set[str] = set()
    for recording in recordings:
        if len(publishers) == count:
            return
        if recording.publisher in publishers:
            continue
        if FEWEST_FLOWS <= len(read_table([str(recording.path)], ReadOptions())[0]) <= MOST_FLOWS:
            with tempfile.TemporaryDirectory() as folder:
                if table := export(recording.path, Path(folder)):
                    publishers.add(recording.publisher)
                    yield compare(recording, table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("traffic", type=Path)
    parser.add_argument("--each", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    captures = [each for each in read_labels(arguments.traffic) if each.format == "pcap" and each.scored]
    random.Random(arguments.seed).shuffle(captures)
    groups = [
        [each for each in captures if (each.kind in ORDINARY_KINDS) == ordinary] for ordinary in (False, True)
    ]
    results = pd.DataFrame([row for group in groups for row in drawn(group, arguments.each)])
    print(results.to_string(index=False))
    for name in ("read alike", "same answer"):
        pooled, mean = results[name].sum() / results["flows"].sum(), (results[name] / results["flows"]).mean()
        print(f"{name}: {pooled:.1%} of {results['flows'].sum():,} flows; mean over the captures {mean:.1%}")


if __name__ == "__main__":
    main()
