"""Finds the calls of kernels that commands make, for flowguard/runtime/kernels.jsonl.

After adding a kernel, or changing the types of its arguments: python -m tests.runtime.rehearsal
If no command below reaches a new kernel, add one that does.
"""

import importlib
import json
import pkgutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import flowguard
from examples.packets import ethernet, udp
from flowguard.cli.main import run
from flowguard.model.catalog import open_model
from flowguard.model.folder import save_model
from flowguard.model.screen import Screen, ScreenConfig
from flowguard.readers.capture import meter
from flowguard.readers.exports import grouping
from flowguard.readers.exports.parsing import fields
from flowguard.runtime.compile_ahead import CALLS
from flowguard.runtime.compiling import KERNELS
from flowguard.runtime.fingerprints import Fingerprint
from flowguard.runtime.numba_types import describe
from tests.capture.framing import CLIENT, SERVER, T0, Pcapng
from tests.datagrams import exporting
from tests.exports import samples
from tests.training import tables

EXAMPLES = Path(__file__).parents[2] / "examples"
CAPTURE, EXPORT = EXAMPLES / "office.pcap", EXAMPLES / "office-netflow.csv"


def write_binary_exports(folder):
    named = [*exporting.BASIC, (96, exporting.VARIABLE)]  # records of any length are walked one by one
    records = exporting.data(named, [[*exporting.basic(80), b"web"]])
    ipfix = exporting.message(10, exporting.template(10, named), records)
    sample = exporting.flow_sample(exporting.sampled_header(ethernet(udp(CLIENT, SERVER))))
    folder.mkdir()
    (folder / "flows.ipfix").write_bytes(ipfix)
    (folder / "datagrams.pcap").write_bytes(exporting.capture(ipfix, exporting.sflow(sample)))
    return folder


def run_commands(folder):
    def command(name, *arguments, suffix="json"):
        assert run([name, *map(str, arguments), "-o", str(folder / f"out.{suffix}")]) == 0

    twice = Pcapng()
    twice.interface()
    for _ in range(2):
        twice.packet(int(T0) * 10**6, ethernet(udp(CLIENT, SERVER, b"once")))
    (folder / "twice.pcapng").write_bytes(twice.data)
    tables.unsw(["Normal"] * 20).to_csv(folder / "unsw.csv", index=False)

    command("scan", CAPTURE, "--evidence", folder / "evidence", "--device", "cpu")
    command("scan", folder / "twice.pcapng", folder / "unsw.csv", "--each", "--all", "--device", "cpu")
    general = open_model("general")  # which reaches the screen's kernel only if it has a screen
    save_model(replace(general, screen=Screen(ScreenConfig(), general.network.config)), folder / "screened")
    command("scan", EXPORT, "--model", folder / "screened", "--device", "cpu")
    command("convert", write_binary_exports(folder / "binary"), suffix="csv")
    with patch.object(fields, "_WORTH_COMPILING", 0):  # as for a long log
        for log in (samples.fortigate(), samples.pan_os()):
            (folder / "firewall.log").write_text(log)
            command("convert", folder / "firewall.log", suffix="parquet")
    with patch.object(meter, "SPARE_FLOWS", 256):  # as in a capture of many flows
        command("convert", CAPTURE, suffix="parquet")
    with patch.object(grouping, "_WORTH_COMPILING", 0):  # as for an export of many records
        command("scan", EXPORT, "--all", "--device", "cpu")


def calls_made():
    """As lines of the list. The kernels with the most code come first."""
    with tempfile.TemporaryDirectory() as folder:
        run_commands(Path(folder))
    calls = [
        (-code_size(kernel), json.dumps([name, list(map(describe, signature))], separators=(",", ":")))
        for name, kernel in KERNELS.items()
        for signature in kernel.dispatcher.signatures
    ]
    return [line for _, line in sorted(calls)]


def code_size(kernel):
    return sum(len(function.__code__.co_code) for function in Fingerprint(kernel).functions)


def kernels_not_reached():
    for module in pkgutil.walk_packages(flowguard.__path__, "flowguard."):
        importlib.import_module(module.name)
    called = [kernel for kernel in KERNELS.values() if kernel.dispatcher.signatures]
    reached = {function for kernel in called for function in Fingerprint(kernel).functions}
    return [name for name, kernel in KERNELS.items() if kernel.function not in reached]


def main(output=CALLS):
    calls = calls_made()
    Path(output).write_text("".join(f"{line}\n" for line in calls), "ascii")
    if missed := kernels_not_reached():
        sys.exit(f"no command in {__file__} reaches {', '.join(missed)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
