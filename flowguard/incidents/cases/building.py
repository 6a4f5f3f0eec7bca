"""From incidents to cases."""

from collections import defaultdict

from flowguard.classes import SEVERITIES, attack_class
from flowguard.incidents.cases.case import Case, Infection, Step
from flowguard.incidents.hosts import each_once
from flowguard.incidents.incidents import Incident


def build_cases(incidents: list[Incident]) -> list[Case]:
    """Most severe first. The incidents of one source are one case."""
    by_source = defaultdict(list)
    for incident in sorted(incidents, key=lambda one: (one.profile.start or 0, one.number)):
        by_source[incident.profile.sources.first or incident.id].append(incident)
    return sorted(map(_case, by_source.values()), key=lambda case: -SEVERITIES.index(case.severity))


def _case(incidents: list[Incident]) -> Case:
    steps = [_step(incident) for incident in incidents]
    calling = [one for one in incidents if attack_class(one.verdict).name == "botnet"]
    infected = [
        Infection(host, one.start) for one in calling[:1] for host in one.hosts if host.ip in one.sources
    ]
    return Case(
        id=incidents[0].id.replace("inc-", "case-"),
        severity=max((one.severity for one in incidents), key=SEVERITIES.index),
        summary=steps[0].text,
        start=incidents[0].start,
        end=max((one.end for one in incidents if one.end), default=None),
        hosts=list(dict.fromkeys(ip for step in steps for ip in (step.src_ip, step.dst_ip) if ip)),
        local_hosts=each_once(host for one in incidents for host in one.hosts),
        infected=infected,
        incidents=[one.id for one in incidents],
        steps=steps,
        outcomes=[],
        typed_indicators=[],
    )


def _step(incident: Incident) -> Step:
    profile = incident.profile
    port = None if profile.services.first is None else profile.services.first & 0xFFFF
    text = f"{incident.summary}."
    return Step(incident.start, profile.sources.first, profile.targets.first, port, text, incident.id)
