"""The sections that time flowguard beside other programs, and beside an earlier release."""

import re
import tempfile
from collections.abc import Mapping
from pathlib import Path

from benchmarks.speed.material import FLOOD_FLOWS, PACKETS, Material
from benchmarks.speed.measure import (
    COST_COLUMNS,
    Command,
    Cost,
    at_least,
    at_most,
    measure,
    processor_has_bfloat16,
    race,
    table,
)
from benchmarks.speed.programs import convert, meters, python_peer, scan, suricata

SCAN, CONVERT = "`flowguard scan`", "`flowguard convert`"
METERING, PLAIN = "nfstream, only metering", "nfstream + pandas + torch"
NO_BASELINE = "Not measured, as no `--baseline` was given."
TABLE_ROWS = 1_000_000

# How many times as fast as a peer `scan` and `convert` are to be.
Targets = Mapping[str, tuple[float | None, float | None]]


def _beside(peers: Mapping[str, Command], capture: Path, targets: Targets, runs: int = 3) -> str:
    ours = {SCAN: scan(capture)}
    if processor_has_bfloat16():
        ours[f"{SCAN}, with bfloat16"] = scan(capture, bfloat16=True)
    costs = race({**ours, CONVERT: convert(capture), **peers}, runs)
    rows = []
    for name, cost in costs.items():
        ratios = (cost.seconds / costs[own].seconds for own in (SCAN, CONVERT))
        checks = map(at_least, ratios, targets.get(name, (None, None))) if name in peers else ("", "")
        rows.append([name, *cost.cells, *checks])
    header = ["Program", *COST_COLUMNS, "`scan` is this many times as fast", "`convert` is"]
    return f"{table(header, rows)}\n\nThe scan said: {costs[SCAN].output.splitlines()[-1]}"


def ordinary(material: Material) -> str:
    capture = material.ordinary()
    targets = dict.fromkeys(suricata(capture), (2.0, None)) | {"nfpcapd": (0.5, None)}
    return (
        f"{material.scaled(PACKETS):,} whole packets of ordinary traffic, with 1% of flows from attacks: "
        f"{capture.stat().st_size / 1e9:.1f} GB. Suricata has no rules and writes no logs.\n\n"
        f"{_beside(suricata(capture) | meters(capture), capture, targets)}"
    )


def flood(material: Material) -> str:
    capture = material.flood()
    results = _beside(suricata(capture) | meters(capture), capture, {}, runs=1)
    return f"A SYN flood of {material.scaled(FLOOD_FLOWS):,} one-packet flows.\n\n{results}"


def nfstream(material: Material) -> str:
    capture, flood = material.ordinary(), material.flood()
    peers = {METERING: python_peer("nfstream", capture), PLAIN: python_peer("plain", capture)}
    on_ordinary = _beside(peers, capture, {METERING: (4, 15), PLAIN: (7, None)}, runs=1)
    on_flood = _beside({METERING: python_peer("nfstream", flood)}, flood, {METERING: (3, 15)}, runs=1)
    return f"The ordinary capture:\n\n{on_ordinary}\n\nThe flood:\n\n{on_flood}"


def release(material: Material) -> str:
    if not material.baseline:
        return NO_BASELINE
    capture, checkouts = material.ordinary(), {"this version": None, "the earlier release": material.baseline}
    converts = race(
        {name: convert(capture, checkout=checkout) for name, checkout in checkouts.items()}, runs=15
    )
    with tempfile.TemporaryDirectory() as folder:
        saved = {name: Path(folder, f"{name}.parquet") for name in checkouts}
        for name, checkout in checkouts.items():
            measure(*convert(capture, saved[name], checkout))
        scans = race({name: scan(saved[name], checkout=checkout) for name, checkout in checkouts.items()})
    (new_convert, old_convert), (new_scan, old_scan) = converts.values(), scans.values()
    slower = f"times as long: {at_most(new_convert.seconds / old_convert.seconds, 1.5)}"
    new_rate, old_rate = map(_flows_a_second, (new_scan, old_scan))
    faster = f"{new_rate:,.0f} flows a second; times as many: {at_least(new_rate / old_rate, 5)}"
    rows = [
        ["`convert`, the earlier release", *old_convert.cells, ""],
        ["`convert`, this version", *new_convert.cells, slower],
        ["`scan` of the flow table, the earlier release", *old_scan.cells, f"{old_rate:,.0f} flows a second"],
        ["`scan` of the flow table, this version", *new_scan.cells, faster],
    ]
    return (
        "Each version converts the ordinary capture, and scans the table that it saved. The earlier release "
        f"reads no openings.\n\n{table(['Program', *COST_COLUMNS, 'Beside the row above'], rows)}\n\n"
        f"`convert` said: {new_convert.output.splitlines()[-1]}"
    )


def duplicates(material: Material) -> str:
    if not material.baseline:
        return NO_BASELINE
    alone = material.export("cicflowmeter.csv", material.scaled(TABLE_ROWS))
    other = material.export("cicflowmeter.csv", material.scaled(TABLE_ROWS // 1000))
    rows = []
    for name, more in (("Alone", ()), ("Beside a small one", (other,))):
        runs = {
            str(checkout): (*convert(alone, checkout=checkout), *more)
            for checkout in (material.baseline, None)
        }
        old, new = race(runs, runs=5).values()
        rows.append([name, f"{old.seconds:.2f}", *new.cells, at_most(new.seconds / old.seconds, 1.1)])
    header = ["The table is", "The earlier release, seconds", *COST_COLUMNS, "Times as long"]
    return (
        f"`convert` of a CICFlowMeter table of {material.scaled(TABLE_ROWS):,} rows, none of them doubled. "
        f"The earlier release looks for no duplicates.\n\n{table(header, rows)}"
    )


def _flows_a_second(scanned: Cost) -> float:
    (flows,) = re.findall(r"([\d,]+) flows examined", scanned.output)
    return int(flows.replace(",", "")) / scanned.seconds
