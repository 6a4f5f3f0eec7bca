"""What was read of the inputs and what was not, in the words of the terminal view and the page."""

from collections import Counter
from collections.abc import Sequence
from itertools import takewhile
from pathlib import PurePath

from flowguard.incidents.wording import counted
from flowguard.readers.inputs import InputReport
from flowguard.reports.overview import first_few

CAPTURE_FORMATS = ("pcap", "pcapng")
SIDE_LOG_FORMATS, IGNORED_FORMAT = "zeek-", "zeek-other"  # how the first begin; a log that no protocol reads
SHOWN_FORMATS, FOLDER_LENGTH = 3, 52


def title(reports: Sequence[InputReport]) -> str:
    """One input's path, or how many there are and their folder."""
    if len(reports) == 1:
        return reports[0].path
    levels = zip(*(PurePath(report.path).parent.parts for report in reports), strict=False)
    shared = [names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels)]
    folder = str(PurePath(*shared)) if shared else ""
    if len(folder) > FOLDER_LENGTH:
        folder = f"…{folder[1 - FOLDER_LENGTH :]}"
    return counted(len(reports), "input") + (f" in {folder}" if folder else "")


def amount_read(reports: Sequence[InputReport]) -> str:
    """`zeek, 900 rows, 870 flows, model general; 5 side logs, 1 log ignored`"""
    ignored = [report for report in reports if report.format == IGNORED_FORMAT]
    used = [report for report in reports if report.format != IGNORED_FORMAT and not is_unusable(report)]
    side_logs = [report for report in used if _is_side_log(report)]
    if len(reports) == 1 and ignored:
        return "ignored: it holds nothing that a scan uses"
    if len(reports) == 1 and side_logs:
        return f"{reports[0].format}, {counted(reports[0].records_read, 'row')} about another log's flows"
    others = [
        counted(len(side_logs), "side log") if side_logs else "",
        f"{counted(len(ignored), 'log')} ignored" if ignored else "",
    ]
    flows = _flows_read([report for report in used if not _is_side_log(report)])
    return "; ".join(filter(None, [flows, ", ".join(filter(None, others))]))


def _is_side_log(report: InputReport) -> bool:
    return not report.flows and (report.format or "").startswith(SIDE_LOG_FORMATS)


def _flows_read(reports: Sequence[InputReport]) -> str:
    records: Counter[str] = Counter()
    for report in reports:
        records["packet" if report.format in CAPTURE_FORMATS else "row"] += report.records_read
    formats = sorted({report.format for report in reports if report.format})
    models = sorted({report.model for report in reports if report.model})
    parts = [
        first_few(formats, SHOWN_FORMATS),
        *(counted(count, record) for record, count in records.items()),
        counted(sum(report.flows for report in reports), "flow"),
        *(f"model {model}" for model in models),
    ]
    return ", ".join(filter(None, parts))


def skipped(reports: Sequence[InputReport]) -> str:
    counts: Counter[str] = Counter()
    for report in reports:
        if report.format != IGNORED_FORMAT and not is_unusable(report):
            counts.update(report.skipped)
    return ", ".join(f"{count:,} {reason}" for reason, count in counts.most_common())


def is_unusable(report: InputReport) -> bool:
    return bool(report.error) and not report.flows


def is_incomplete(report: InputReport) -> bool:
    return bool(report.error or report.partial)


def trouble(report: InputReport) -> str:
    """Why attacks in this input may have been missed. It is empty if there is no such reason."""
    if is_incomplete(report):
        return "; ".join(filter(None, [report.error, *report.notices])) or "read only in part"
    return "; ".join(report.limits)
