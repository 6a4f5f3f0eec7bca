"""nfcapd's binary files, which only nfdump reads: their layout changes between its versions."""

import io
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from flowguard.errors import InputError
from flowguard.flows import MICROSECONDS
from flowguard.readers.binary.signatures import is_nfcapd
from flowguard.readers.binary.tables import Tables
from flowguard.readers.exports import values
from flowguard.readers.inputs import Progress
from flowguard.readers.sources import Source
from flowguard.runtime.files import writing
from flowguard.runtime.parallel import in_threads

# Seconds since 1970 need no time zone. The end is not asked for, as 1.7.1 misprints its milliseconds.
_TOKENS = {"start": "%tsr", "duration": "%td", "protocol": "%pr", "src_ip": "%sa", "dst_ip": "%da"}
_TOKENS |= {"src_port": "%sp", "dst_port": "%dp", "src_packets": "%ipkt", "src_bytes": "%ibyt"}
_TOKENS |= {"dst_packets": "%opkt", "dst_bytes": "%obyt", "src_flags": "%flg", "exporter": "%ra"}
_NAT_TOKENS = {"nat_ip": "%xda", "nat_port": "%xdp"}
_TEXTS = ("src_ip", "dst_ip", "exporter", "nat_ip")
_NO_FLOWS = re.compile(rb"^No match\w+ flows.*\n", re.MULTILINE)
_SAMPLER = re.compile(rb"Sampler.*interval: (\d+)(?:, packet space: (\d+))?")
_BLOCK_BYTES = 16 << 20
_NOT_INSTALLED = (
    "this is a binary nfcapd file, and nfdump is not installed: install it, or export the file elsewhere "
    "with: nfdump -r FILE -o csv > flows.csv"
)


def add_nfcapd(tables: Tables, source: Source, progress: Progress | None) -> None:
    """Raises InputError if nfdump fails or complains, after adding the records that it gave."""
    nfdump = shutil.which("nfdump")
    if nfdump is None:
        raise InputError(_NOT_INSTALLED)
    tokens = _TOKENS | (_NAT_TOKENS if _knows_nat(nfdump) else {})
    with _as_plain_file(source) as path:
        rate = _sampling_rate(nfdump, path)
        with _running(
            nfdump, "-r", path, "-q", "-N", "-6", "-o", "fmt:" + ",".join(tokens.values())
        ) as output:
            # nfdump stalls whenever nothing reads its output, so other threads parse it.
            blocks = iter(lambda: output.read(_BLOCK_BYTES) + output.readline(), b"")
            for records in in_threads(lambda block: _records(block, list(tokens), rate), blocks):
                if len(records):
                    tables.add_table(source.index, records)
                if progress:
                    progress(0)  # which is also where a scan is stopped
    if progress:
        progress(source.size)


@contextmanager
def _running(*command: str) -> Iterator[IO[bytes]]:
    """nfdump's output. It ends with status 0 even on a damaged file, so any complaint is a failure."""
    with writing("a temporary file"):
        complaints = tempfile.TemporaryFile()  # noqa: SIM115 - a second pipe could fill, and block it
    with complaints:
        try:
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=complaints
            )
        except OSError as error:
            raise InputError(f"nfdump cannot be run: {error.strerror}") from error
        with process:
            assert process.stdout
            try:
                yield process.stdout
            except BaseException:
                process.kill()
                raise
        complaints.seek(0)
        complaint = complaints.read(1000).decode(errors="replace").strip().partition("\n")[0]
    if complaint or process.returncode:
        raise InputError(f"nfdump failed: {complaint or f'status {process.returncode}'}")


@cache
def _knows_nat(nfdump: str) -> bool:
    """Older versions print translated addresses only if they were built for that."""
    with _running(nfdump, "-V") as output:
        version = output.read()
    return b"NSEL" in version or not re.search(rb"1\.(6\.|7\.[0-4]\b)", version)


def _sampling_rate(nfdump: str, path: str) -> float:
    try:
        with _running(nfdump, "-E", path) as output:
            samplers = _SAMPLER.findall(output.read())
    except InputError:  # reading the records then tells what is wrong, and keeps those before it
        return 1
    rates = (1 + int(space) / max(int(taken), 1) if space else int(taken) for taken, space in samplers)
    return max(rates, default=1)


@contextmanager
def _as_plain_file(source: Source) -> Iterator[str]:
    """nfdump reads neither a pipe nor a file that was compressed as a whole."""
    if not source.in_archive:
        with source.file.open("rb") as file:
            is_plain = is_nfcapd(file.read(4))
        if is_plain:
            yield str(source.file.resolve())
            return
    with tempfile.TemporaryDirectory(prefix="flowguard-") as folder:
        path = Path(folder, "nfcapd")
        with writing("a temporary copy of the nfcapd file"), source.open() as stream, path.open("wb") as copy:
            shutil.copyfileobj(stream, copy)
        yield str(path)


def _records(text: bytes, names: list[str], rate: float) -> pa.Table:
    if b"No match" in text:
        text = _NO_FLOWS.sub(b"", text)
    if not text.strip():
        return pa.table({})
    texts = {*_TEXTS, "dst_port", "src_flags"}
    kinds = {name: pa.string() if name in texts else pa.float64() for name in names}
    try:
        table = arrow_csv.read_csv(
            io.BytesIO(text.translate(None, b" ")),
            arrow_csv.ReadOptions(column_names=names),
            convert_options=arrow_csv.ConvertOptions(column_types=kinds),
        ).combine_chunks()
        columns = {name: table[name].chunk(0) for name in names}
        ports = columns["dst_port"]  # for ICMP, type.code
        dotted = pc.extract_regex(ports, r"^(?P<kind>\d+)\.(?P<code>\d+)$").flatten()
        kind, code = (values.floats(part) for part in dotted)
        packed = np.where(kind > 255, kind, 256 * kind + code)
        columns["dst_port"] = pa.array(np.where(np.isnan(kind), values.floats(ports), packed))
    except pa.ArrowInvalid as error:
        raise InputError("nfdump's output is not understood; export with: nfdump -r FILE -o csv") from error
    start = np.round(values.floats(columns["start"]) * 1000) * 1000
    end = start + np.round(values.floats(columns.pop("duration")) * MICROSECONDS)
    flags = pa.array(values.by_value(columns["src_flags"], values.flags)[0], from_pandas=True)
    return pa.table(
        columns
        | {"start": start, "end": end, "src_flags": flags, "sampling_rate": np.full(len(end), float(rate))}
    )
