"""What is measured. Each section gives its Markdown."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from benchmarks.speed import races
from benchmarks.speed.material import EXAMPLE, FLOOD_FLOWS, NFDUMP_ROWS, PACKETS, Material
from benchmarks.speed.measure import COST_COLUMNS, FLOWGUARD, at_least, at_most, measure, race, table
from benchmarks.speed.programs import WITHOUT_BFLOAT16, convert, scan
from flowguard.reports.formats import FORMATS

SMALL_FLOWS, LARGE_FLOWS = 1_000, 200_000
TEN_GIGABYTES = 25_000_000  # ordinary packets
MANY_FLOWS = 20_000_000


def nfdump(material: Material) -> str:
    rows = []
    for columns in (48, 10):
        path = material.nfdump(columns=columns)
        ours = measure(*convert(path))
        peer = measure(sys.executable, "-c", "import sys, pandas; pandas.read_csv(sys.argv[1])", path)
        rows += [
            [str(columns), "`flowguard convert`", *ours.cells, ""],
            [str(columns), "`pandas.read_csv`", *peer.cells, at_least(peer.seconds / ours.seconds, 1)],
        ]
    header = ["Columns", "Program", *COST_COLUMNS, "`convert` is this many times as fast"]
    return (
        f"Synthetic nfdump CSVs of {material.scaled(NFDUMP_ROWS):,} rows. pandas only parses them; `convert` "
        f"also pairs requests with replies, and saves the flows.\n\n{table(header, rows)}"
    )


def cluster(material: Material) -> str:
    program = sys.executable, "-m", "benchmarks.speed.cluster", material.ordinary()
    lines = measure("env", WITHOUT_BFLOAT16, *program).output.splitlines()
    return "\n".join(line for line in lines if line.startswith("|"))  # Dask logs the worker's death


def network(material: Material) -> str:
    capture = material.ordinary(TEN_GIGABYTES // 10)  # several hours, between which windows could repeat
    return measure(sys.executable, "-m", "benchmarks.speed.network", capture).output.strip()


def outputs(material: Material) -> str:
    rows = [[name] for name in FORMATS]
    for capture in (EXAMPLE, material.ordinary(TEN_GIGABYTES // 10), material.flood()):
        costs = race({name: scan(capture, "--all", "--format", name) for name in FORMATS}, runs=1)
        for row, (name, cost) in zip(rows, costs.items(), strict=True):
            row.append(f"{cost.seconds:.2f}")
            if capture != EXAMPLE:
                row.append("" if name == "table" else at_most(cost.seconds / costs["table"].seconds, 1.25))
    packets = f"{material.scaled(TEN_GIGABYTES // 10):,} ordinary packets"
    header = ["Format", "The example", packets, "Times `table`", "The flood", "Times `table`"]
    return f"Seconds for `scan --all`, to a file. `table` writes next to nothing.\n\n{table(header, rows)}"


def inputs(material: Material) -> str:
    captures = EXAMPLE, material.ordinary(PACKETS // 10)
    sizes = SMALL_FLOWS, material.scaled(LARGE_FLOWS)
    pairs: dict[str, Sequence[Path | None]] = {
        "pcap": captures,
        "pcap.gz": [material.gzipped(capture) for capture in captures],
        "pcapng": [material.pcapng(capture) for capture in captures],
        "nfdump.csv": [material.nfdump(2 * size) for size in (SMALL_FLOWS, LARGE_FLOWS)],
    }
    for layout in ("nprobe.csv", "zeek.log", "zeek.json", "saved.csv", "saved.parquet"):
        pairs[layout] = [material.export(layout, size) for size in sizes]
    rows = [
        [name, f"{measure(*scan(small)).seconds:.2f}", *measure(*scan(large)).cells]
        for name, (small, large) in pairs.items()
        if small and large
    ]
    small, large = (measure(*scan(capture, "--meter", "nfstream")) for capture in captures)
    rows.append(["pcap, `--meter nfstream`", f"{small.seconds:.2f}", *large.cells])
    packets = material.scaled(PACKETS // 10)
    return (
        f"`scan` of the example or {sizes[0]:,} flows, and of {packets:,} packets "
        f"or {sizes[1]:,} flows.\n\n{table(['Input', 'Small, seconds', *COST_COLUMNS], rows)}"
    )


def commands(material: Material) -> str:
    labelled = material.export("labelled.csv", 10_000)
    commands = {"torch": (sys.executable, "-c", "import torch"), "scan": scan(EXAMPLE)}
    torch, example = race(commands, runs=5).values()
    rows = [
        ['`python -c "import torch"`', *torch.cells, ""],
        ["`scan` of the example", *example.cells, at_most(example.seconds / torch.seconds, 1.5)],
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


def growth(material: Material) -> str:
    captures = [material.ordinary(packets) for packets in (TEN_GIGABYTES // 10, TEN_GIGABYTES)]
    counts = [material.scaled(flows) for flows in (MANY_FLOWS // 10, MANY_FLOWS)]
    cases = {
        1.5: {f"capture of {path.stat().st_size / 1e9:.1f} GB": path for path in captures},
        2.0: {f"flow table of {flows:,} flows": material.export("saved.parquet", flows) for flows in counts},
    }
    rows = []
    for limit, case in cases.items():
        (small_name, small), (large_name, large) = case.items()
        tenth, whole = measure(*scan(small)), measure(*scan(large))
        checks = at_most(whole.gigabytes, limit), at_most(whole.seconds / tenth.seconds, 11)
        rows += [[small_name, *tenth.cells, ""], [large_name, *whole.cells[:2], *checks]]
    header = ["`scan` of a", *COST_COLUMNS, "Times the row above"]
    return f"The flow tables hold a million flows in every hour.\n\n{table(header, rows)}"


def requests(material: Material) -> str:
    capture = material.capture("request-flood", FLOOD_FLOWS)
    costs = race({"`flowguard scan`": scan(capture), "`flowguard convert`": convert(capture)}, runs=1)
    rows = [[name, *cost.cells[:2], at_most(cost.gigabytes, 2)] for name, cost in costs.items()]
    return (
        f"A flood of {material.scaled(FLOOD_FLOWS):,} HTTP requests, each a flow with a path of its own.\n\n"
        f"{table(['Program', *COST_COLUMNS], rows)}"
    )


SECTIONS: dict[str, Callable[[Material], str]] = {
    section.__name__: section
    for section in (
        *(races.ordinary, races.release, races.duplicates, commands, growth, requests, cluster),
        *(races.flood, nfdump, network, inputs, outputs, races.nfstream),
    )
}
ON_REQUEST = ("nfstream",)  # it takes minutes, and 7 GB of memory
