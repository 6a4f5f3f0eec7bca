"""Build a capture of whole, varied, ordinary traffic from labelled recordings.

    python -m benchmarks.ordinary CAPTURES OUT.pcap [--packets N]

The recordings that CAPTURES/labels.csv calls ordinary are laid over one another, hour after hour, each time
at a new offset and speed. Their packets are filled out to their size on the wire. With no labels, every
capture in the folder is taken as ordinary.
"""

import argparse
import csv
from pathlib import Path

from benchmarks.inputs import load_recordings, write_mixed

ORDINARY = ("benign", "background")


def ordinary_captures(folder: Path) -> list[Path]:
    if not (folder / "labels.csv").exists():
        return [folder]
    with (folder / "labels.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    return [folder / row["file"] for row in rows if row["format"] == "pcap" and row["class"] in ORDINARY]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("captures", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--packets", type=int, default=10_000_000)
    arguments = parser.parse_args()
    recordings = load_recordings(*ordinary_captures(arguments.captures))
    write_mixed(recordings, arguments.out, arguments.packets, whole=True, varied=True)


if __name__ == "__main__":
    main()
