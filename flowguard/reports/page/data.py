"""Cases, incidents, leads and the timeline, as the page shows them."""

from collections import Counter, defaultdict
from datetime import datetime
from typing import Any

from flowguard.classes import attack_class
from flowguard.incidents.cases.case import Case
from flowguard.incidents.hosts import Host
from flowguard.incidents.incidents import Incident, hosts_of, services_of
from flowguard.incidents.leads import Lead
from flowguard.incidents.times import FlowHistogram
from flowguard.incidents.wording import volume
from flowguard.protocols.ip import PROTOCOL_NAMES
from flowguard.reports import overview
from flowguard.reports.answer import case_outcomes, case_title
from flowguard.reports.commands import explain_command
from flowguard.reports.page import flows
from flowguard.reports.result import Result

TIMELINE_BINS = 160
TOP_HOSTS = 8
FEW_HOSTS = 4  # an incident is drawn in each one's lane
# What the page uses of an incident's record.
RECORD_FIELDS = (
    *("id", "verdict", "severity", "score", "flows", "summary", "reasons", "attribution", "verdicts"),
    *("direction", "sources", "source_count", "targets", "target_count", "ports", "port_count"),
    *("open_ports", "applications", "hostnames", "inputs", "filter", "filter_exact", "details"),
)


def page_data(result: Result) -> dict[str, Any]:
    by_id = {incident.id: incident for incident in result.incidents}
    samples = flows.incident_flows(result)
    return {
        "timeline": _timeline(result.findings.histogram),
        "protocols": PROTOCOL_NAMES,
        "names": _names(result.hosts),
        "cases": [_case(case, by_id) for case in result.cases],
        "incidents": [
            {name: record[name] for name in RECORD_FIELDS} | _incident(one) | {"sample": samples[one.id]}
            for one, record in zip(result.incidents, result.incident_records(), strict=True)
        ],
        "leads": [_lead(lead, result) for lead in result.leads],
        "columns": flows.COLUMNS,
        "benign": flows.benign_flows(result),
    }


def search_index(result: Result) -> dict[str, Any]:
    """By incident id, the hosts, ports and names that its record is too short to list."""
    members = result.findings.members()
    index = {}
    for incident in result.incidents:
        own = members[incident.id]
        listed = {*incident.sources, *incident.targets, *incident.ports, *incident.hostnames}
        rest = {
            kind: [value for value in values if value not in listed]
            for kind, values in {"hosts": own.hosts, "ports": own.ports, "names": own.names}.items()
        }
        if any(rest.values()) or not own.complete:
            index[incident.id] = rest | {"complete": own.complete}
    return index


def top_hosts(incidents: list[Incident], side: str) -> list[tuple[str, int, int]]:
    """Hosts with their flagged flows and their incidents."""
    flagged: Counter[str] = Counter()
    involved: Counter[str] = Counter()
    for incident in incidents:
        hosts = getattr(incident.profile, side).top
        flagged.update(hosts)
        involved.update(hosts.keys())
    return [(host, count, involved[host]) for host, count in flagged.most_common(TOP_HOSTS)]


def _names(hosts: list[Host]) -> dict[str, str]:
    """By address. One that changed hands has the name of each holder."""
    names: dict[str, dict[str, str]] = defaultdict(dict)
    for host in hosts:
        if host.name:
            names[host.ip].setdefault(host.name.casefold(), host.name)  # NetBIOS gives it in capitals
    return {ip: " or ".join(own.values()) for ip, own in names.items()}


def _timeline(histogram: FlowHistogram) -> dict[str, Any] | None:
    if histogram.first is None or histogram.end is None:
        return None
    every, flagged = histogram.binned(TIMELINE_BINS).tolist()
    return {"start": histogram.first / 1000, "end": histogram.end / 1000, "all": every, "flagged": flagged}


def _milliseconds(moment: datetime | None) -> int | None:
    return None if moment is None else int(moment.timestamp() * 1000)


def _times(one: Case | Incident | Lead) -> dict[str, int | None]:
    return {"start": _milliseconds(one.start), "end": _milliseconds(one.end)}


def _case(case: Case, incidents: dict[str, Incident]) -> dict[str, Any]:
    return _times(case) | {
        "id": case.id,
        "severity": case.severity,
        "title": case_title(case, incidents),
        "hosts": case.hosts,
        "who": overview.known_hosts(case.local_hosts),
        "outcomes": case_outcomes(case),
        "success": bool(case.outcomes),
        "indicators": [[one.kind, one.value] for one in case.typed_indicators],
        "key_steps": overview.key_steps(case),
        "steps": [
            {
                "start": _milliseconds(step.start),
                "hosts": [step.src_ip, step.dst_ip],
                "port": step.dst_port,
                "text": step.text,
                "incident": step.incident,
                "success": bool(step.outcome),
            }
            for step in case.steps
        ],
    }


def _incident(incident: Incident) -> dict[str, Any]:
    profile, technique = incident.profile, incident.technique
    sizes = {"sent": profile.counters["src_bytes"], "received": profile.counters["dst_bytes"]}
    return _times(incident) | {
        "case": incident.case,
        "title": attack_class(incident.verdict).title,
        "from": hosts_of(profile.sources),
        "to": hosts_of(profile.targets),
        "on": services_of(profile),
        "volume": ", ".join(f"{volume(size)} {verb}" for verb, size in sizes.items() if size is not None),
        "who": overview.known_hosts(incident.hosts),
        "lanes": _lanes(incident),
        "open_count": profile.answered.distinct,
        "hostname_count": profile.hostnames.distinct,
        "attack": technique and f"{technique.id} {technique.name} ({technique.tactic})",
    }


def _lanes(incident: Incident) -> list[str]:
    """The hosts that it is about: the local ones, unless they are a crowd. Or else the busiest of the few."""
    sides = sorted((incident.profile.sources, incident.profile.targets), key=lambda side: side.distinct)
    local = {host.ip for host in incident.hosts}
    lanes = [ip for side in sides if side.distinct <= FEW_HOSTS for ip in side.top if ip in local]
    return list(dict.fromkeys(lanes)) or [side.first for side in sides if side.first][:1]


def _lead(lead: Lead, result: Result) -> dict[str, Any]:
    return _times(lead) | {
        "hosts": [lead.src_ip, lead.dst_ip],
        "port": lead.dst_port,
        "hostname": lead.hostname,
        "score": lead.score,
        "summary": lead.summary,
        "reasons": lead.reasons,
        "who": overview.known_hosts(lead.hosts),
        "filter": lead.filter,
        "input": result.paths[lead.input].as_py(),
        "command": " ".join(explain_command(result, lead.src_ip, lead.dst_ip, lead.input)),
    }
