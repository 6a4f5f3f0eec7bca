"""What the terminal view and the page both say about a scan as a whole."""

from collections import Counter
from datetime import datetime

from flowguard.flows import MICROSECONDS
from flowguard.incidents.hosts import Host
from flowguard.incidents.incidents import Incident
from flowguard.incidents.times import to_datetime
from flowguard.incidents.wording import counted, span
from flowguard.readers.inputs import InputReport
from flowguard.reports.result import Result
from flowguard.reports.text import printable

CAPTURE_FORMATS = ("pcap", "pcapng")
SHOWN_USERS = 4


def extent(result: Result) -> str:
    """How much was examined, and how much of it was flagged or allowed."""
    findings = result.findings
    text = f"{counted(findings.flows, 'flow')} examined"
    if findings.histogram.first is not None and findings.histogram.end is not None:
        text += f" over {span((findings.histogram.end - findings.histogram.first) / MICROSECONDS)}"
    text += f", {findings.alerts:,} flagged" if findings.alerts else ", none flagged"
    if allowed := sum(hits for _, hits in findings.allowed):
        text += f", {allowed:,} allowed"
    return text


def closing_line(result: Result) -> str:
    models = ", ".join(sorted({report.model for report in result.inputs if report.model}))
    return printable(f"{result.headline}. {extent(result)}. Model: {models or 'none'}.")


def amount_read(report: InputReport) -> str:
    """What was read from one input."""
    record = "packet" if report.format in CAPTURE_FORMATS else "row"
    parts = [report.format, counted(report.records_read, record), counted(report.flows, "flow")]
    return ", ".join(filter(None, [*parts, report.model and f"model {report.model}"]))


def skipped(report: InputReport) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in Counter(report.skipped).most_common())


def who(host: Host) -> str:
    """`10.0.0.5, Desk-7, 02:00:00:00:0a:01, user ann`"""
    users = ", ".join(host.users[:SHOWN_USERS])
    if len(host.users) > SHOWN_USERS:
        users += f" and {len(host.users) - SHOWN_USERS} more"
    noun = "user" if len(host.users) == 1 else "users"
    return ", ".join(filter(None, [host.ip, host.name, host.mac, users and f"{noun} {users}"]))


def known_hosts(incident: Incident) -> list[str]:
    """Those of which more is known than the address."""
    return [who(host) for host in incident.hosts if host.name or host.mac or host.users]


def period(start: datetime | None, end: datetime | None) -> str:
    if start is None or end is None:
        return ""
    first, last = f"{start:%Y-%m-%d %H:%M:%S}", f"{end:%Y-%m-%d %H:%M:%S}"
    if first == last:
        return f"{first} UTC"
    return f"{first} to {last[11:] if start.date() == end.date() else last} UTC"


def whole_period(result: Result) -> str:
    return period(to_datetime(result.findings.histogram.first), to_datetime(result.findings.histogram.end))
