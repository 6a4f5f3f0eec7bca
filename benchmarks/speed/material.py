"""The benchmark's inputs, each built at its first use and kept.

Other processes build them: on Linux a child's peak memory starts at its parent's, so this one stays small.
"""

import gzip
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from benchmarks.speed.measure import ROOT

EXAMPLE = ROOT / "examples" / "office.pcap"
MIXED_PACKETS, FLOOD_FLOWS, NFDUMP_ROWS = 10_000_000, 2_000_000, 5_000_000


@dataclass(frozen=True)
class Material:
    captures: Path
    work: Path
    scale: float
    baseline: Path | None = None  # a checkout of an earlier release

    def scaled(self, count: int) -> int:
        return round(count * self.scale)

    def mixed(self, packets: int = MIXED_PACKETS) -> Path:
        folder = self.work / f"{self.scaled(packets)}-packets"
        flood = self.scaled(FLOOD_FLOWS) if packets == MIXED_PACKETS else 1
        options = ("--packets", self.scaled(packets), "--flood-flows", flood)
        return _built(folder / "mixed.pcap", "benchmarks.inputs", self.captures, folder, *options)

    def ordinary(self) -> Path:
        packets = self.scaled(MIXED_PACKETS)
        path = self.work / f"{packets}-ordinary.pcap"
        return _built(path, "benchmarks.ordinary", self.captures, path, "--packets", packets)

    def flood(self) -> Path:
        return self.mixed().with_name("flood.pcap")

    def nfdump(self, rows: int = NFDUMP_ROWS) -> Path:
        path = self.work / f"nfdump-{self.scaled(rows)}.csv"
        return _built(path, "benchmarks.exports_inputs", path, "--rows", self.scaled(rows))

    def export(self, layout: str, flows: int) -> Path:
        """The mixed capture's flows, redrawn at a million an hour, in one of `layouts.WRITERS`."""
        path = self.work / f"{flows}-flows.{layout}"
        return _built(path, "benchmarks.speed.layouts", self.mixed(MIXED_PACKETS // 10), path, layout, flows)

    def gzipped(self, capture: Path) -> Path:
        path = self.work / f"{capture.parent.name}.pcap.gz"
        if not path.exists():
            with capture.open("rb") as plain, gzip.open(path, "wb", compresslevel=1) as packed:
                shutil.copyfileobj(plain, packed)
        return path

    def pcapng(self, capture: Path) -> Path | None:
        """None without Wireshark's editcap."""
        path = self.work / f"{capture.parent.name}.pcapng"
        if not path.exists() and shutil.which("editcap"):
            subprocess.run(["editcap", "-F", "pcapng", capture, path], check=True)
        return path if path.exists() else None


def _built(path: Path, module: str, *arguments: object) -> Path:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run([sys.executable, "-m", module, *map(str, arguments)], cwd=ROOT, check=True)
    return path
