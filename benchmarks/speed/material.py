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
from flowguard.runtime.files import atomic_output

EXAMPLE = ROOT / "examples" / "office.pcap"
PACKETS, FLOOD_FLOWS, NFDUMP_ROWS = 10_000_000, 2_000_000, 5_000_000


@dataclass(frozen=True)
class Material:
    captures: Path
    work: Path
    scale: float
    baseline: Path | None = None  # a checkout of an earlier release

    def scaled(self, count: int) -> int:
        return round(count * self.scale)

    def capture(self, kind: str, packets: int) -> Path:
        """One of the kinds that `benchmarks.inputs` builds."""
        path = self.work / f"{self.scaled(packets)}-packets.{kind}.pcap"
        return _built(path, "benchmarks.inputs", self.captures, kind, self.scaled(packets), path)

    def ordinary(self, packets: int = PACKETS) -> Path:
        return self.capture("ordinary", packets)

    def flood(self) -> Path:
        return self.capture("syn-flood", FLOOD_FLOWS)

    def nfdump(self, rows: int = NFDUMP_ROWS, columns: int = 48) -> Path:
        path = self.work / f"nfdump-{self.scaled(rows)}-rows-{columns}-columns.csv"
        return _built(
            path, "benchmarks.exports_inputs", path, "--rows", self.scaled(rows), "--columns", columns
        )

    def export(self, layout: str, flows: int) -> Path:
        """The ordinary capture's flows, copied to a million an hour, in one of `layouts.WRITERS`."""
        path = self.work / f"{flows}-flows.{layout}"
        return _built(path, "benchmarks.speed.layouts", self.ordinary(PACKETS // 10), path, layout, flows)

    def gzipped(self, capture: Path) -> Path:
        path = self.work / f"{capture.stem}.pcap.gz"
        if not path.exists():
            with (
                capture.open("rb") as plain,
                atomic_output(path) as stream,
                gzip.open(stream, "wb", compresslevel=1) as packed,
            ):
                shutil.copyfileobj(plain, packed)
        return path

    def pcapng(self, capture: Path) -> Path | None:
        """None without Wireshark's editcap."""
        path = self.work / f"{capture.stem}.pcapng"
        if not path.exists() and shutil.which("editcap"):
            subprocess.run(["editcap", "-F", "pcapng", capture, path], check=True)
        return path if path.exists() else None


def _built(path: Path, module: str, *arguments: object) -> Path:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run([sys.executable, "-m", module, *map(str, arguments)], cwd=ROOT, check=True)
    return path
