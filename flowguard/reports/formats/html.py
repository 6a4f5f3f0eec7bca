"""The HTML report: one file that loads nothing from outside.

Text from traffic reaches the page only as JSON, and its script only ever sets it as text.
"""

import base64
import hashlib
from collections import Counter, defaultdict
from importlib.resources import files
from itertools import chain
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from flowguard.classes import attack_class
from flowguard.incidents.incidents import Incident, hosts_of, services_of
from flowguard.incidents.times import FlowHistogram
from flowguard.incidents.wording import volume
from flowguard.protocols.ip import PROTOCOL_NAMES
from flowguard.reports import overview
from flowguard.reports.formats import Format
from flowguard.reports.json_lines import compact_json
from flowguard.reports.lines import as_text, concatenated, optional
from flowguard.reports.result import Result
from flowguard.reports.text import printable
from flowguard.version import __version__

FLOW_BUDGET, FLOWS_PER_INCIDENT = 20_000, 500  # the page's size does not grow with the flagged flows
TIMELINE_BINS = 160
TOP_HOSTS = 8
FLOW_COLUMNS = (
    *("start", "src_ip", "src_port", "dst_ip", "dst_port", "protocol", "duration", "src_bytes", "dst_bytes"),
    *("verdict", "score", "application", "hostname", "row"),
)
# What a flow's row says of its opening. It is cut short, or long paths could swell the page.
SAID = (
    *("http_method", "http_path", "http_status", "file_type", "tls_subject", "user"),
    *("smb_share", "smb_file", "ftp_file"),
)
SAID_LENGTH = 160


def write_page(result: Result, stream: BinaryIO) -> None:
    import jinja2

    assets = files("flowguard.reports") / "assets"
    template, style, script = (
        (assets / name).read_text("utf-8") for name in ("report.html.jinja", "report.css", "report.js")
    )
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"printable": printable, "number": "{:,}".format}
    page = environment.from_string(template).render(
        result=result,
        overview=overview,
        version=__version__,
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=compact_json(_printable(_data(result))).replace("<", "\\u003c"),
        sources=_top_hosts(result.incidents, "sources"),
        targets=_top_hosts(result.incidents, "targets"),
    )
    stream.write(page.encode())


def _data(result: Result) -> dict[str, Any]:
    flows = _flows(result)
    return {
        "timeline": _timeline(result.findings.histogram),
        "protocols": PROTOCOL_NAMES,
        "columns": [*FLOW_COLUMNS, "said"],
        "incidents": [
            record | _headings(incident) | {"sample": flows[incident.id]}
            for incident, record in zip(result.incidents, result.incident_records(), strict=True)
        ],
    }


def _timeline(histogram: FlowHistogram) -> dict[str, Any] | None:
    if histogram.first is None or histogram.end is None:
        return None
    every, flagged = histogram.binned(TIMELINE_BINS).tolist()
    return {"start": histogram.first / 1000, "end": histogram.end / 1000, "all": every, "flagged": flagged}


def _headings(incident: Incident) -> dict[str, Any]:
    profile, technique = incident.profile, incident.technique
    sizes = {"sent": profile.counters["src_bytes"], "received": profile.counters["dst_bytes"]}
    return {
        "title": attack_class(incident.verdict).title,
        "from": hosts_of(profile.sources),
        "to": hosts_of(profile.targets),
        "on": services_of(profile),
        "period": overview.period(incident.start, incident.end),
        "volume": ", ".join(f"{volume(size)} {verb}" for verb, size in sizes.items() if size is not None),
        "who": overview.known_hosts(incident),
        "open_count": profile.answered.distinct,
        "hostname_count": profile.hostnames.distinct,
        "attack": technique and f"{technique.id} {technique.name} ({technique.tactic})",
    }


def _flows(result: Result) -> dict[str, list[list[Any]]]:
    """By incident id, its first flows, each a list of FLOW_COLUMNS and what it said."""
    records = result.first_records(min(FLOWS_PER_INCIDENT, FLOW_BUDGET // max(len(result.incidents), 1)))
    columns = [
        as_text(records[name]) if name == "start" else records[name] for name in ("incident", *FLOW_COLUMNS)
    ]
    columns.append(_said(records))
    shown = defaultdict(list)
    for incident, *flow in zip(*(column.to_pylist() for column in columns), strict=True):
        shown[incident].append(flow)
    return shown


def _said(records: pa.Table) -> pa.ChunkedArray:
    words = [optional([" ", records[name].cast(pa.string())]) for name in SAID]
    said = pc.utf8_ltrim(concatenated([pa.repeat("", len(records)), *chain(*words)]), " ")
    return pc.if_else(
        pc.greater(pc.utf8_length(said), SAID_LENGTH),
        concatenated([pc.utf8_slice_codeunits(said, 0, SAID_LENGTH), "…"]),
        said,
    )


def _top_hosts(incidents: list[Incident], side: str) -> list[tuple[str, int, int]]:
    """Hosts with their flagged flows and their incidents."""
    flows: Counter[str] = Counter()
    involved: Counter[str] = Counter()
    for incident in incidents:
        hosts = getattr(incident.profile, side).top
        flows.update(hosts)
        involved.update(hosts.keys())
    return [(host, count, involved[host]) for host, count in flows.most_common(TOP_HOSTS)]


def _printable(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _printable(member) for name, member in value.items()}
    if isinstance(value, list):
        return [_printable(member) for member in value]
    return printable(value) if isinstance(value, str) else value


FORMAT = Format(write_page, write_page, other_suffixes=(".htm",))
