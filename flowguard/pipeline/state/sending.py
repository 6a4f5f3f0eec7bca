"""What earlier runs sent. Incidents and cases keep their ids, and go again only if they have changed."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.flows import MICROSECONDS, numbers
from flowguard.incidents.cases.case import Case
from flowguard.incidents.findings import Findings
from flowguard.incidents.hourly import HOUR
from flowguard.incidents.incidents import Incident
from flowguard.incidents.keys import flow_keys, group, ranks
from flowguard.incidents.leads import Lead
from flowguard.reports.records import case_record

ANCHORS_PER_HOUR = 8  # of one incident: the flows by which the next run knows it again
MOST_LEADS = 10_000  # that are remembered; the latest stay
ANCHORS = pa.schema([("key", pa.uint64()), ("id", pa.string())])


@dataclass
class Version:
    """An incident or a case, as it was last sent."""

    content: str  # a hash
    start: float  # seconds
    case: str = ""


@dataclass
class Sent:
    incidents: dict[str, Version] = field(default_factory=dict)  # by id
    cases: dict[str, Version] = field(default_factory=dict)
    leads: list[str] = field(default_factory=list)


class Sender:
    def __init__(self, sent: Sent, anchors: pa.Table, forgotten_before: int) -> None:
        self.sent, self.anchors = sent, anchors
        self.withdrawn: list[str] = []  # ids that were sent, and no longer stand
        self._horizon = forgotten_before * HOUR / MICROSECONDS

    def news(self, findings: Findings, timeline: int) -> Findings:
        """Only the incidents of this timeline are remembered. Any other is new."""
        findings = self._renamed(findings, timeline)
        grown = {
            number for incident, _ in findings.kept.reported() for number in np.unique(incident).tolist()
        }
        severities = {case.id: case.severity for case in findings.cases}
        incidents = {
            one.id: _incident_version(one, severities[one.case])
            for one in findings.incidents
            if one.timeline == timeline
        }
        cases = {case.id: _case_version(case) for case in findings.cases if case.incidents[0] in incidents}

        changed = {one.id for one in findings.incidents if one.number in grown}
        changed |= self._compare(self.sent.incidents, incidents)
        changed |= {one.case for one in findings.incidents if one.id in changed}
        changed |= self._compare(self.sent.cases, cases)
        leads = [lead for lead in findings.leads if _lead_key(lead) not in self.sent.leads]
        self.sent = Sent(incidents, cases, [*self.sent.leads, *map(_lead_key, leads)][-MOST_LEADS:])
        return replace(
            findings,
            incidents=[one for one in findings.incidents if one.id in changed],
            unchanged=[one for one in findings.incidents if one.id not in changed],
            cases=[case for case in findings.cases if case.id in changed],
            leads=leads,
        )

    def _compare(self, before: dict[str, Version], now: dict[str, Version]) -> set[str]:
        """The ids that have changed. To be forgotten, in whole or in part, is no change."""
        self.withdrawn += [id for id, one in before.items() if id not in now and one.start >= self._horizon]
        changed = set(now.keys() - before.keys())
        for id in now.keys() & before.keys():
            if before[id].start < self._horizon:
                now[id].start = before[id].start
            elif before[id].content != now[id].content:
                changed.add(id)
        return changed

    def _renamed(self, findings: Findings, timeline: int) -> Findings:
        """Each takes the id under which its flows were sent. Of several, it takes the oldest."""
        by_number = {one.number: one for one in findings.incidents if one.timeline == timeline}
        found, anchors = self._claims(findings)
        claims = [(by_number[number].id, id) for number, id in found if number in by_number]
        ids = _settled_ids({one.id: one.id for one in findings.incidents}, claims, self.sent.incidents)
        case_of = {one.id: one.case for one in findings.incidents}
        case_claims = [(case_of[own], self.sent.incidents[id].case) for own, id in claims]
        natural = {case.id: ids[case.incidents[0]].replace("inc-", "case-") for case in findings.cases}
        ids |= _settled_ids(natural, case_claims, self.sent.cases)

        names = pa.array([ids[one.id] for one in by_number.values()], pa.string())
        owners = names.take(pc.index_in(anchors["incident"], pa.array(by_number, pa.int64())))
        self.anchors = pa.table([anchors["key"], owners], schema=ANCHORS).drop_null()
        incidents = [replace(one, id=ids[one.id], case=ids[one.case]) for one in findings.incidents]
        return replace(
            findings, incidents=incidents, cases=[_renamed_case(case, ids) for case in findings.cases]
        )

    def _claims(self, findings: Findings) -> tuple[list[tuple[int, str]], pa.Table]:
        """Each incident's number with each id that its flows had, earliest first; and its new anchors."""
        claims: dict[tuple[int, str], None] = {}
        anchors = [pa.table({"key": np.empty(0, np.uint64), "incident": np.empty(0, np.int64)})]
        for incident, flows in findings.kept.flagged():
            keys = flow_keys(flows)
            ids = self.anchors["id"].take(pc.index_in(keys, self.anchors["key"].combine_chunks()))
            pairs = pa.table({"incident": incident, "id": ids}).drop_null()
            pairs = pairs.group_by(["incident", "id"], use_threads=False).aggregate([])
            claims |= dict.fromkeys(zip(pairs["incident"].to_pylist(), pairs["id"].to_pylist(), strict=True))
            chosen = ranks(group(incident, numbers(flows, "start", 0) // HOUR)) < ANCHORS_PER_HOUR
            anchors.append(pa.table({"key": keys[chosen], "incident": incident[chosen].astype(np.int64)}))
        return list(claims), pa.concat_tables(anchors)


def _settled_ids(
    natural: dict[str, str], claims: Iterable[tuple[str, str]], sent: dict[str, Version]
) -> dict[str, str]:
    """By the collector's id. `natural` is the id that each gets if none of its claims holds."""
    ids: dict[str, str] = {}
    taken: set[str] = set()
    for own, id in sorted(claims, key=lambda claim: sent[claim[1]].start):
        if own not in ids and id not in taken:
            ids[own] = id
            taken.add(id)
    for own, id in natural.items():
        if own not in ids:
            ids[own], count = id, 1
            while ids[own] in taken:
                count += 1
                ids[own] = f"{id}-{count}"
            taken.add(ids[own])
    return ids


def _renamed_case(case: Case, ids: dict[str, str]) -> Case:
    steps = [replace(step, incident=step.incident and ids[step.incident]) for step in case.steps]
    return replace(case, id=ids[case.id], incidents=[ids[id] for id in case.incidents], steps=steps)


def _incident_version(incident: Incident, case_severity: str) -> Version:
    """Its score and reasons shift with any flow nearby, which is no news."""
    content = (
        *(incident.verdict, incident.severity, incident.start, incident.end, incident.flows),
        *(incident.profile.counters, incident.sources, incident.targets, incident.ports, incident.hostnames),
        *(incident.hosts, incident.case, case_severity),
    )
    return Version(_hash(content), incident.start.timestamp() if incident.start else 0, incident.case)


def _case_version(case: Case) -> Version:
    return Version(_hash(case_record(case)), case.start.timestamp() if case.start else 0)


def _lead_key(lead: Lead) -> str:
    return f"{lead.src_ip} {lead.dst_ip} {lead.dst_port}"


def _hash(content: object) -> str:
    return hashlib.sha256(repr(content).encode()).hexdigest()
