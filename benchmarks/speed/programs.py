"""The commands that are timed. Each reads a file, writes in the current folder, and opens no socket."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.speed.material import EXAMPLE, Material
from benchmarks.speed.measure import FLOWGUARD, Command, measure

# What most processors have. PyTorch then finds no bfloat16, and multiplies matrices without AVX-512.
WITHOUT_BFLOAT16 = "ONEDNN_MAX_CPU_ISA=AVX2"
SURICATA_SECONDS = 120  # on a busy machine, its threads can end up waiting for each other for ever


def scan(
    path: Path,
    *options: object,
    output: object = "found.jsonl",
    bfloat16: bool = False,
    checkout: Path | None = None,
) -> Command:
    return (*_flowguard(checkout, bfloat16), "scan", path, "-o", output, *options)


def convert(path: Path, output: object = "flows.parquet", checkout: Path | None = None) -> Command:
    return (*_flowguard(checkout), "convert", path, "-o", output)


def _flowguard(checkout: Path | None, bfloat16: bool = False) -> Command:
    settings = [] if bfloat16 else [WITHOUT_BFLOAT16]
    return ("env", *settings, *([f"PYTHONPATH={checkout}"] if checkout else []), *FLOWGUARD)


def compile_kernels(material: Material) -> None:
    """So that no timed run has to."""
    for checkout in {None, material.baseline}:
        for path in (EXAMPLE, EXAMPLE.with_name("office-netflow.csv")):
            measure(*scan(path, checkout=checkout))
        measure(*convert(EXAMPLE, checkout=checkout))
    measure(*scan(EXAMPLE, bfloat16=True))


def suricata(capture: Path) -> dict[str, Command]:
    """Its installed settings, with no rules and every log off. On few cores, one thread can be faster."""
    if not shutil.which("suricata"):
        return {}
    settings = subprocess.run(["suricata", "--dump-config"], capture_output=True, text=True, check=True)
    logs = re.findall(r"(?m)^(outputs\.\d+\.[\w-]+)\.enabled = yes", settings.stdout)
    off = [word for name in (*logs, "stats", "unix-command") for word in ("--set", f"{name}.enabled=no")]
    limit = ("timeout", "--signal=KILL", SURICATA_SECONDS)
    command = (*limit, "suricata", "-S", "/dev/null", "-k", "none", "-l", ".", *off, "-r", capture)
    return {"Suricata": command, "Suricata, one thread": (*command, "--runmode", "single")}


def meters(capture: Path) -> dict[str, Command]:
    """Those that are installed. They only count packets into flows."""
    commands = {
        "nfpcapd": ("nfpcapd", "-w", ".", "-r", capture),
        "argus": ("argus", "-X", "-P", "0", "-w", "flows.argus", "-r", capture),
    }
    return {name: command for name, command in commands.items() if shutil.which(name)}


def python_peer(name: str, capture: Path) -> Command:
    return (sys.executable, "-m", "benchmarks.speed.peers", name, capture)
