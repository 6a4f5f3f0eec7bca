"""Binary flow records as inputs of the export reader, and the account of them in the real inputs' reports."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from flowguard.errors import InputError
from flowguard.readers.binary.messages import Batch, captured_batches, file_batches
from flowguard.readers.binary.netflow import NetflowDecoder
from flowguard.readers.binary.nfcapd import add_nfcapd
from flowguard.readers.binary.sflow import add_sflow
from flowguard.readers.binary.signatures import FORMATS, IPFIX, SFLOW, V5, V9, is_nfcapd
from flowguard.readers.binary.spotting import Spotter
from flowguard.readers.binary.tables import CUT, DAMAGED, NO_TEMPLATE, Decoded, Tables
from flowguard.readers.capture.packets import DUPLICATE, SKIP_REASONS
from flowguard.readers.carry import Carry
from flowguard.readers.exports.parsing.parquet import MAGIC
from flowguard.readers.inputs import InputReport, Progress
from flowguard.readers.sources import Source
from flowguard.runtime.files import writing

UNDECODED = "some flow records could not be decoded"
_ADVICE = {
    NO_TEMPLATE: "record for longer, until the exporter repeats its templates",
    CUT: "record whole packets (-s 0), and their fragments too, which a filter on the port leaves out",
    DAMAGED: "they do not fit their stated lengths or their template",
}


@contextmanager
def decoded_sources(
    files: Sequence[Source], spotter: Spotter, progress: Progress | None, carry: Carry | None = None
) -> Iterator[list[Source]]:
    """Tables that stand in for the files and for the captures' export datagrams, under the same indexes."""
    tables, carriers = Tables(), spotter.carriers()
    netflow = NetflowDecoder(tables)
    if carry:
        netflow.resume(carry)
    for batch in captured_batches(carriers) if carriers else ():
        _decode(batch, tables, netflow)
        if progress:
            progress(0)  # which is also where a scan is stopped
    for source in files:
        try:
            _decode_file(source, tables, netflow, progress)
        except InputError as error:
            tables.inputs[source.index].trouble = str(error)
    netflow.finish()
    if carry:
        netflow.hand_on(carry)

    with writing("a temporary table of flow records"):
        folder = tempfile.TemporaryDirectory(prefix="flowguard-")
    with folder:
        stand_ins = {}
        for source in (*carriers, *files):
            if tables.inputs[source.index].parts:
                tables.save(source.index, path := Path(folder.name, str(source.index)))
                stand_ins[source.index] = Source(
                    source.index, InputReport(source.report.path), MAGIC, 0, path, stretch=source.stretch
                )
        inputs = tables.inputs
        del tables, netflow  # and their temporary files
        yield list(stand_ins.values())
    for source in carriers:
        _describe_capture(source.report, inputs[source.index], spotter.has_own_traffic(source))
    for source in files:
        (source.report.format,) = inputs[source.index].formats
    for source in (*carriers, *files):
        read = stand_ins[source.index].report if source.index in stand_ins else InputReport("")
        _account(
            source.report,
            inputs[source.index],
            read,
            is_alone=not stand_ins and not (carry and carry.continues),
        )


def _decode_file(source: Source, tables: Tables, netflow: NetflowDecoder, progress: Progress | None) -> None:
    if is_nfcapd(source.head):
        tables.inputs[source.index].formats.add("nfcapd")
        add_nfcapd(tables, source, progress)
    else:
        tables.inputs[source.index].formats.add(FORMATS[IPFIX])
        for batch in file_batches(source, progress):
            netflow.add(batch)


def _decode(batch: Batch, tables: Tables, netflow: NetflowDecoder) -> None:
    messages = batch.messages
    for kind, name in FORMATS.items():
        for index in np.unique(messages["input"][messages["kind"] == kind]).tolist():
            tables.inputs[index].formats.add(name)
    tables.count(CUT, messages["input"][messages["captured"] < messages["size"]])
    netflow.add(batch.only(V5, V9, IPFIX))
    add_sflow(tables, batch.only(SFLOW))


def _describe_capture(report: InputReport, decoded: Decoded, has_own_traffic: bool) -> None:
    formats = sorted(decoded.formats)
    datagrams = f"export datagrams ({', '.join(formats)})"
    if not formats:  # all of them were copies of another capture's
        report.notice("its export datagrams are all in another input too")
    elif has_own_traffic:
        report.notice(f"it also holds {datagrams}, whose records were read beside its own packets")
    else:
        report.notice(f"the flows come from the records in its {datagrams}, not from packets")
    if formats and not has_own_traffic:
        report.format, report.records_used = "+".join(formats), 0
        report.skipped.pop(SKIP_REASONS[DUPLICATE], None)


def _account(report: InputReport, decoded: Decoded, read: InputReport, is_alone: bool) -> None:
    """`read` is the export reader's report. `is_alone` says that no input gave a record."""
    report.records_used += read.records_used
    report.partial |= read.partial
    for reason, count in (*read.skipped.items(), *decoded.skipped.items()):
        report.skip(reason, count)
    for limit in read.limits:
        report.limit(limit)
    lost = [
        f"{why}: {decoded.skipped[why]:,}; {advice}"
        for why, advice in _ADVICE.items()
        if decoded.skipped[why]
    ]
    undecoded = ". ".join(lost)
    failure = read.error or decoded.trouble or (lost and f"no flow record could be decoded ({undecoded})")
    has_flows = report.records_used or (decoded.parts and not read.error)
    if not has_flows and (failure or is_alone):
        reasons = ", ".join(f"{reason}: {count:,}" for reason, count in decoded.skipped.items())
        report.error = failure or f"the export holds no flow records{f' ({reasons})' * bool(reasons)}"
        return
    for notice in (*read.notices, *decoded.notices, *filter(None, [read.error])):
        report.notice(notice)
    if lost:
        report.notice(f"{UNDECODED} ({undecoded})")
        report.limit(UNDECODED)
    if decoded.trouble:
        report.notice(f"read only in part: {decoded.trouble}")
    report.partial |= bool(decoded.trouble or decoded.skipped[DAMAGED])
    if not has_flows:
        report.notice("the export holds no flow records")
