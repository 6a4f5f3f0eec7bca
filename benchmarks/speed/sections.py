"""What is measured. Each section gives its Markdown."""

import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from benchmarks.speed.material import EXAMPLE, FLOOD_FLOWS, MIXED_PACKETS, NFDUMP_ROWS, Material
from benchmarks.speed.measure import COST_COLUMNS, FLOWGUARD, Cost, at_least, at_most, measure, table
from flowguard.reports.formats import FORMATS

PYTHON_PEER = (sys.executable, "-m", "benchmarks.speed.peers")
# Each is followed by the capture. They read a file, write in the current folder, and open no socket.
PEERS = {
    "nfstream, only metering": (*PYTHON_PEER, "nfstream"),
    "nfstream + pandas + torch": (*PYTHON_PEER, "plain"),
    "Suricata, no rules": (
        *("suricata", "-S", "/dev/null", "-k", "none", "-l", ".", "--set", "unix-command.enabled=no", "-r"),
    ),
    "nfpcapd": ("nfpcapd", "-w", ".", "-r"),
    "argus": ("argus", "-X", "-P", "0", "-w", "flows.argus", "-r"),
}
# How many times as fast as the peer `scan` and `convert` are to be.
Targets = dict[str, tuple[float | None, float | None]]
MIXED_TARGETS: Targets = {
    "nfstream, only metering": (4, 15),
    "nfstream + pandas + torch": (7, None),
    "Suricata, no rules": (2, None),
    "nfpcapd": (None, 1),
    "argus": (None, None),
}
FLOOD_TARGETS: Targets = {"nfstream, only metering": (3, 15), "nfpcapd": (None, None)}
SMALL_FLOWS, LARGE_FLOWS = 1_000, 200_000


def _scan(path: Path, *options: object, runs: int = 1) -> Cost:
    return measure(*FLOWGUARD, "scan", path, "-o", "found.jsonl", *options, runs=runs)


def _convert(path: Path, runs: int = 1) -> Cost:
    return measure(*FLOWGUARD, "convert", path, "-o", "flows.parquet", runs=runs)


def _warm(path: Path) -> Path:
    """Compile the kernels, and bring the file into the page cache, for every contestant alike."""
    _scan(EXAMPLE.with_name("office-netflow.csv") if path.suffix == ".csv" else EXAMPLE)
    with path.open("rb") as file:
        while file.read(1 << 20):
            pass
    return path


def _race(capture: Path, targets: Targets) -> str:
    scan, convert = _scan(_warm(capture), runs=3), _convert(capture, runs=3)
    rows = [["`flowguard scan`", *scan.cells, "", ""], ["`flowguard convert`", *convert.cells, "", ""]]
    for name, (scan_target, convert_target) in targets.items():
        if not shutil.which(PEERS[name][0]):
            rows.append([name, "not installed", "", "", "", ""])
            continue
        peer = measure(*PEERS[name], capture)
        ratios = (peer.seconds / scan.seconds, scan_target), (peer.seconds / convert.seconds, convert_target)
        rows.append([name, *peer.cells, *(at_least(*ratio) for ratio in ratios)])
    header = ["Program", *COST_COLUMNS, "`scan` is this many times as fast", "`convert` is"]
    return f"{table(header, rows)}\n\nThe scan said: {scan.output.splitlines()[-1]}"


def mixed(material: Material) -> str:
    packets = material.scaled(MIXED_PACKETS)
    race = _race(material.mixed(), MIXED_TARGETS)
    return f"{packets:,} packets of real recordings, repeated.\n\n{race}"


def ordinary(material: Material) -> str:
    capture = _warm(material.ordinary())
    convert = _convert(capture, runs=3)
    rows = [["`flowguard convert`", *convert.cells, "", ""]]
    if material.baseline:
        command = ("env", f"PYTHONPATH={material.baseline}", *FLOWGUARD, "convert")
        measure(*command, EXAMPLE, "-o", "flows.parquet")  # it compiles kernels of its own
        earlier = measure(*command, capture, "-o", "flows.parquet", runs=3)
        ratio, cpu_ratio = convert.seconds / earlier.seconds, convert.cpu_seconds / earlier.cpu_seconds
        rows.append(["The earlier release's", *earlier.cells, at_most(ratio, 1.5), f"{cpu_ratio:.2f}"])
    header = ["Program", *COST_COLUMNS, "`convert` takes this many times as long", "In CPU seconds"]
    return (
        f"{material.scaled(MIXED_PACKETS):,} whole packets of ordinary recordings, replayed at random.\n\n"
        f"{table(header, rows)}\n\nIt said: {convert.output.splitlines()[-1]}"
    )


def flood(material: Material) -> str:
    flows = material.scaled(FLOOD_FLOWS)
    return f"A SYN flood of {flows:,} one-packet flows.\n\n{_race(material.flood(), FLOOD_TARGETS)}"


def nfdump(material: Material) -> str:
    path = _warm(material.nfdump())
    convert = _convert(path)
    peer = measure(sys.executable, "-c", "import sys, pandas; pandas.read_csv(sys.argv[1])", path)
    rows = [
        ["`flowguard convert`", *convert.cells, ""],
        ["`pandas.read_csv`", *peer.cells, at_least(peer.seconds / convert.seconds, 1)],
    ]
    header = ["Program", *COST_COLUMNS, "`convert` is this many times as fast"]
    return (
        f"A synthetic 48-column nfdump CSV of {material.scaled(NFDUMP_ROWS):,} rows.\n\n{table(header, rows)}"
    )


def network(material: Material) -> str:
    return measure(
        sys.executable, "-m", "benchmarks.speed.network", material.mixed(MIXED_PACKETS // 10)
    ).output.strip()


def outputs(material: Material) -> str:
    capture = _warm(material.mixed())
    base = _scan(capture, "--all", "--format", "table", runs=3)
    rows = []
    for name in FORMATS:
        small = _scan(EXAMPLE, "--all", "--format", name)
        large = base if name == "table" else _scan(capture, "--all", "--format", name)
        ratio = "" if name == "table" else at_most(large.seconds / base.seconds, 1.25)
        rows.append([name, f"{small.seconds:.2f}", *large.cells, ratio])
    header = ["Format", "The example, seconds", *COST_COLUMNS, "Times `table`"]
    method = "`scan --all` of the mixed capture, to a file. `table` writes next to nothing."
    return f"{method}\n\n{table(header, rows)}"


def inputs(material: Material) -> str:
    captures = EXAMPLE, _warm(material.mixed(MIXED_PACKETS // 10))
    sizes = SMALL_FLOWS, material.scaled(LARGE_FLOWS)
    pairs: dict[str, Sequence[Path | None]] = {
        "pcap": captures,
        "pcap.gz": [material.gzipped(capture) for capture in captures],
        "pcapng": [material.pcapng(capture) for capture in captures],
        "nfdump.csv": [_warm(material.nfdump(2 * size)) for size in (SMALL_FLOWS, LARGE_FLOWS)],
    }
    for layout in ("nprobe.csv", "zeek.log", "zeek.json", "saved.csv", "saved.parquet"):
        pairs[layout] = [material.export(layout, size) for size in sizes]
    rows = [
        [name, f"{_scan(small).seconds:.2f}", *_scan(large).cells]
        for name, (small, large) in pairs.items()
        if small and large
    ]
    small, large = (_scan(capture, "--meter", "nfstream") for capture in captures)
    rows.append(["pcap, `--meter nfstream`", f"{small.seconds:.2f}", *large.cells])
    packets = material.scaled(MIXED_PACKETS // 10)
    return (
        f"`scan` of the example or {sizes[0]:,} flows, and of {packets:,} packets "
        f"or {sizes[1]:,} flows.\n\n{table(['Input', 'Small, seconds', *COST_COLUMNS], rows)}"
    )


def commands(material: Material) -> str:
    tenth, labelled = _warm(material.mixed(MIXED_PACKETS // 10)), material.export("labelled.csv", 10_000)
    torch, example = measure(sys.executable, "-c", "import torch", runs=5), _scan(EXAMPLE, runs=5)
    short, long = _scan(tenth), _scan(_warm(material.mixed()))
    rows = [
        ['`python -c "import torch"`', *torch.cells, ""],
        ["`scan` of the example", *example.cells, at_most(example.seconds / torch.seconds, 3)],
        ["`scan` of a tenth of the mixed capture", *short.cells, ""],
        ["`scan` of all of it", *long.cells, at_most(long.seconds / short.seconds, 11)],
    ]
    others: dict[str, list[object]] = {
        "`--help`": ["--help"],
        "`models`": ["models"],
        "`convert` of the example": ["convert", EXAMPLE, "-o", "flows.parquet"],
        "`train`, 10,000 flows, one epoch": [
            "train",
            "--dataset",
            "custom",
            "--data",
            labelled,
            "--epochs",
            1,
        ],
        "`evaluate`, 10,000 flows": ["evaluate", "--model", "general", "--data", labelled],
        "`tune` on the example, one epoch": ["tune", EXAMPLE, "--out", "tuned", "--epochs", 1],
    }
    rows += [[name, *measure(*FLOWGUARD, *arguments).cells, ""] for name, arguments in others.items()]
    return table(["Command", *COST_COLUMNS, "Times the row above"], rows)


def memory(material: Material) -> str:
    captures = [material.mixed(packets) for packets in (MIXED_PACKETS, 10 * MIXED_PACKETS)]
    counts = [material.scaled(flows) for flows in (2_000_000, 20_000_000)]
    cases = {
        1.5: {f"capture of {path.stat().st_size / 1e9:.1f} GB": path for path in captures},
        2.0: {f"flow table of {flows:,} flows": material.export("saved.parquet", flows) for flows in counts},
    }
    rows = []
    for limit, case in cases.items():
        (small_name, small), (large_name, large) = case.items()
        tenth, whole = _scan(_warm(small)), _scan(large)
        checks = at_most(whole.gigabytes, limit), at_most(whole.seconds / tenth.seconds, 11)
        rows += [[small_name, *tenth.cells, ""], [large_name, *whole.cells[:2], *checks]]
    header = ["`scan` of a", *COST_COLUMNS, "Times the row above"]
    return f"The flow tables hold a million flows in every hour.\n\n{table(header, rows)}"


SECTIONS: dict[str, Callable[[Material], str]] = {
    section.__name__: section
    for section in (mixed, ordinary, flood, nfdump, network, outputs, inputs, commands, memory)
}
SLOW = ("memory",)
