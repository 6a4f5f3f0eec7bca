"""From incidents and their hosts' conversations to cases."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from flowguard.addresses import Network
from flowguard.classes import SEVERITIES
from flowguard.incidents.cases.case import Case, Infection, Step
from flowguard.incidents.cases.happenings import Happening, find_happenings
from flowguard.incidents.cases.indicators import find_indicators
from flowguard.incidents.cases.joining import join
from flowguard.incidents.cases.outcomes import Outcome, find_outcomes, severity_with
from flowguard.incidents.cases.plot import Plot
from flowguard.incidents.cases.roles import WINDOWS_PORTS, assign_roles
from flowguard.incidents.cases.sentences import clause, incident_step, port_of
from flowguard.incidents.cases.surroundings import survey
from flowguard.incidents.conversations import ConversationLog
from flowguard.incidents.hosts import Host, HostLog, Sought, each_once
from flowguard.incidents.incidents import Incident
from flowguard.incidents.times import to_datetime
from flowguard.incidents.wording import counted, some

MAX_HAPPENINGS = 100  # steps of one case, besides its incidents. Those with an outcome are kept first.
MAX_HOSTS = 200
TOLD_CLAUSES, TOLD_OUTCOMES = 2, 5  # in a summary
SEALED = ("ssh", "tls", "rdp")


def build_cases(
    incidents: list[Incident],
    log: ConversationLog,
    incident_of: np.ndarray,
    host_log: HostLog,
    homes: Mapping[int, Sequence[Network]],
) -> list[Case]:
    """Most severe first. `incident_of` gives each hourly group's incident."""
    if not incidents:
        return []
    conversations, sites = survey(incidents, log, incident_of, homes)
    own_incidents, own_conversations = defaultdict(list), defaultdict(list)
    for incident in incidents:
        own_incidents[incident.timeline].append(incident)
    for one in conversations:
        own_conversations[one.timeline].append(one)
    plots = [
        Plot(roles, sites[timeline])
        for timeline, own in own_incidents.items()
        for roles in join(assign_roles(own, own_conversations[timeline], sites[timeline]), sites[timeline])
    ]
    strangers = list(map(_strangers, plots))
    identified = iter(host_log.identify([one for own in strangers for one in own]))
    fingerprints = {value for one in conversations for value in (one.tls_ja3, one.tls_ja4) if value}
    ordinary = log.ordinary_fingerprints(fingerprints)
    cases = [
        _case(plot, [next(identified) for _ in own], ordinary)
        for plot, own in zip(plots, strangers, strict=True)
    ]
    # Of equally severe ones, that with the most urgent incident comes first.
    urgency = {incident.id: place for place, incident in enumerate(incidents)}
    return sorted(
        cases, key=lambda one: (-SEVERITIES.index(one.severity), min(urgency[id] for id in one.incidents))
    )


def _strangers(plot: Plot) -> list[Sought]:
    """The local hosts in its conversations that none of its incidents lists."""
    listed = {host.ip for role in plot.roles for host in role.incident.hosts}
    sought: dict[str, Sought] = {}
    for one in plot.conversations:
        for ip in (one.src_ip, one.dst_ip):
            if ip in plot.site.local and ip not in listed and (one.deeds or one.incident < 0):
                sought.setdefault(ip, Sought(one.timeline, ip, one.start, one.end))
    return list(sought.values())


def _case(plot: Plot, strangers: list[Host], ordinary: set[str]) -> Case:
    incidents = [role.incident for role in plot.roles]
    happenings = find_happenings(plot)
    outcomes = find_outcomes(plot, happenings)
    told = sorted(happenings, key=lambda one: one.outcome is None)[:MAX_HAPPENINGS]
    ids = {incident.number: incident.id for incident in incidents}
    clauses = list(map(clause, plot.roles))
    steps = [*map(incident_step, plot.roles, clauses), *(_step(one, ids) for one in told)]
    steps.sort(key=lambda step: step.start.timestamp() if step.start else 0)

    ips = _addresses(plot, told)
    known = each_once([*(host for incident in incidents for host in incident.hosts), *strangers])
    by_ip = {host.ip: host for host in reversed(known)}
    infected = [
        Infection(by_ip.get(ip) or Host(ip, None, None, []), to_datetime(since or None))
        for ip, since in _infected(plot, happenings)
    ]
    ends = [role.end for role in plot.roles] + [one.end for one in plot.unflagged]
    return Case(
        id=incidents[0].id.replace("inc-", "case-"),
        severity=severity_with(outcomes, [incident.severity for incident in incidents]),
        summary=_summary(plot, clauses, infected, outcomes),
        start=steps[0].start,
        end=to_datetime(max(ends) or None),
        hosts=list(ips),
        local_hosts=[host for host in known if host.ip in ips],
        infected=infected,
        incidents=list(ids.values()),
        steps=steps,
        outcomes=[outcome.text for outcome in outcomes],
        typed_indicators=find_indicators(plot.roles, known, plot.site, ordinary),
        unflagged=plot.unflagged,
    )


def _step(happening: Happening, ids: dict[int, str]) -> Step:
    first = happening.conversations[0]
    return Step(
        start=to_datetime(first.start or None),
        src_ip=first.src_ip,
        dst_ip=first.dst_ip,
        dst_port=port_of(first.service),
        text=f"{happening.text}.",
        incident=ids.get(first.incident),
        outcome=happening.outcome,
    )


def _addresses(plot: Plot, happenings: list[Happening]) -> dict[str, None]:
    """Those whom it is about come before the servers that they called."""
    parties = [ip for role in plot.roles for ip in role.attackers + role.callers + role.victims]
    parties += [ip for one in happenings for ip in one.conversations[0].channel[:2] if ip in plot.site.local]
    parties += [ip for role in plot.roles for ip in role.controllers]
    parties += [ip for one in happenings for ip in one.conversations[0].channel[:2]]
    return dict.fromkeys(list(dict.fromkeys(parties))[:MAX_HOSTS])


def _infected(plot: Plot, happenings: list[Happening]) -> list[tuple[str, int]]:
    """The hosts that call home, tunnel, call back or give a shell, each with when it first did."""
    since = plot.calling_since()
    for one in happenings:
        # Windows can be made to log in to an attacker without running any of its code.
        calls_back = one.outcome == "callback" and one.conversations[0].port not in WINDOWS_PORTS
        if (calls_back or one.outcome == "shell") and (plot.is_inside(one.subject) or not plot.site.local):
            start = one.conversations[0].start
            since[one.subject] = min(since.get(one.subject, start), start)
    return sorted(since.items(), key=lambda item: item[1])


def _summary(plot: Plot, clauses: list[str], infected: list[Infection], outcomes: list[Outcome]) -> str:
    sentences = []
    if infected:
        hosts = [f"{one.host.name} ({one.host.ip})" if one.host.name else one.host.ip for one in infected]
        sentences.append(f"{some(hosts, 'host', 3)} look{'s' * (len(hosts) == 1)} infected")
    firsts: dict[tuple[str, str], str] = {}  # one incident for each kind of thing that a host did
    for role, words in zip(plot.roles, clauses, strict=True):
        firsts.setdefault((role.kind, next(iter(role.clients), role.incident.profile.sources.first)), words)
    told = list(firsts.values())[:TOLD_CLAUSES]
    sentences += told
    if rest := len(plot.roles) - len(told):
        sentences.append(f"The case has {counted(rest, 'more incident')}")
    chosen = set(sorted(outcomes, key=lambda outcome: -outcome.weight)[:TOLD_OUTCOMES])
    sentences += [outcome.text for outcome in outcomes if outcome in chosen] or [_no_success(plot)]
    return ". ".join(sentences) + "."


def _no_success(plot: Plot) -> str:
    """It must not read as a failure where the traffic could not have shown a success."""
    roles = [role for role in plot.roles if role.kind != "scan"]
    if roles and all(role.kind == "dos" for role in roles):
        return "Whether the flood did harm is not known"
    answered = [one for role in roles for one in role.flagged if one.talked]
    if any(one.app_protocol in SEALED for one in answered):
        return "No success was seen, but encryption could hide one"
    turned_down = sum(one.flows for one in answered if one.refusals or one.misses)
    if 2 * turned_down < sum(one.flows for one in answered):
        return "No success was seen, but the server answered, and not every success shows in traffic"
    return "No success was seen"
