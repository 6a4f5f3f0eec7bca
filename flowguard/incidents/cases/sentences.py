"""Incidents and conversations, put into plain sentences."""

from collections.abc import Sequence

from flowguard.classes import INDICATOR, SUSPICIOUS, attack_class
from flowguard.flows import MICROSECONDS
from flowguard.incidents.cases.case import Step
from flowguard.incidents.cases.roles import Role
from flowguard.incidents.cases.surroundings import server_name
from flowguard.incidents.conversations import Conversation
from flowguard.incidents.incidents import hosts_of, services_of
from flowguard.incidents.phrases import failures
from flowguard.incidents.wording import counted, protocol_name, service_name, some, span, volume
from flowguard.protocols.ip import PORT_PROTOCOLS, TCP

LONG = 600 * MICROSECONDS  # a connection held for this long is worth a mention

# A verdict is the model's opinion, so where the packets alone do not show it, the sentence hedges.
CLAUSES = {
    "scan": "{source} scanned {target}{where}",
    "dos": "{source} flooded {target}{where}",
    "bruteforce": "{source} seems to have guessed passwords at {target}{where}",
    "web": "{source} sent {target} a likely web attack{where}",
    "exploit": "{source} sent {target} a likely exploit{where}",
    "lateral": "{source} reached {target}{where} in a way that looks like lateral movement",
    "botnet": "{source} called {target}{where} in a way that looks like malware",
    "tunnel": "{source} seems to have run a tunnel through {target}{where}",
    INDICATOR: "{source} contacted {target}{where}, which matches the indicator list",
    SUSPICIOUS: "{source} sent {target} suspicious traffic{where}",
}
TURNED = "{source} connected to its apparent attacker {target}{where}"
OTHER = "{source} sent {target} traffic{where} that was flagged as {title}"


def clause(role: Role) -> str:
    """`10.0.0.5 scanned 10.0.0.9 on 1,000 ports`"""
    incident, profile = role.incident, role.incident.profile
    title = attack_class(incident.verdict).title
    if not profile.sources.distinct or not profile.targets.distinct:
        return f"Traffic without addresses was flagged as {title}"
    sources, targets = (role.victims, role.attackers) if role.turned else (role.attackers, role.victims)
    source, target = hosts_of(profile.sources), hosts_of(profile.targets)
    if not profile.sources.top.keys().isdisjoint(profile.targets.top):  # flows ran both ways
        source = some(sources or role.callers, "host") or source
        target = some(targets or role.controllers, "host") if profile.targets.distinct <= 2 else target
    where = services_of(profile)
    where = f" {'on' if profile.services.distinct else 'over'} {where}" if where else ""
    own = _own_way(role)
    if 0 < len(own) < len(role.flagged):
        where = f" {on_services(own)}"
    if role.callers and profile.targets.distinct == 1:
        asked = {one.hostname for one in role.flagged if one.hostname and not server_name(one)}
        if len(asked) == 1:  # of a resolver or a proxy
            where += f" for {asked.pop()}"
        elif not asked and profile.hostnames.distinct == 1:
            target = with_name(target, profile.hostnames.first)
    # Another model's class may only resemble one of ours.
    pattern = TURNED if role.turned else CLAUSES.get(incident.verdict, OTHER)
    return pattern.format(source=source, target=target or hosts_of(profile.targets), where=where, title=title)


def incident_step(role: Role, words: str) -> Step:
    """`words` are its `clause`."""
    incident, profile = role.incident, role.incident.profile
    own_way = _own_way(role)
    calls = [one for one in role.flagged if one.src_ip in role.callers]
    facts = [extent(own_way) if own_way else _flows_in(profile.flows, role.end - role.start)]
    if calls and profile.targets.distinct > 2:
        facts.append(f"the first to {server_of(calls[:1])}")
    if len(own_way) in (0, len(role.flagged)) and (failed := failures(profile)):
        facts.append(failed)
    if opened := incident.open_ports:
        facts.append(f"finding {some(opened, 'port', 6, profile.answered.distinct)} open")
    # Where flows ran both ways, the busiest source need not be the one that the sentence begins with.
    source = next(iter(role.clients or profile.sources.top), None)
    target = next((ip for ip in profile.targets.top if ip != source), profile.targets.first)
    own = next((one for one in role.flagged if (one.src_ip, one.dst_ip) == (source, target)), None)
    service = (
        own.service
        if own and (source != profile.sources.first or 0 < len(own_way) < len(role.flagged))
        else profile.services.first
    )
    if calls:  # so that it fits the time
        source, target, service = calls[0].channel
    text = f"{words}: {', '.join(facts)}."
    return Step(incident.start, source, target, port_of(service), text, incident.id)


def _own_way(role: Role) -> list[Conversation]:
    """Its conversations, less those that run back to its clients. Empty unless all of them are known."""
    if sum(one.flows for one in role.flagged) != role.incident.profile.flows:
        return []
    clients = role.clients
    return [one for one in role.flagged if one.src_ip in clients or one.dst_ip not in clients] or role.flagged


def extent(conversations: Sequence[Conversation]) -> str:
    """`6 connections in 3 h, one of them held for 2.5 h`"""
    start, end = min(one.start for one in conversations), max(one.end for one in conversations)
    flows, opened = sum(one.flows for one in conversations), sum(one.opened for one in conversations)
    longest = max(one.longest for one in conversations)
    is_tcp = all(one.service >> 16 == TCP for one in conversations)
    # A time-out cuts a long connection into flows, which are not so many connections.
    all_seen = all(one.began >= start - MICROSECONDS for one in conversations)
    is_cut = any(one.began < one.start or one.longest >= LONG for one in conversations)
    if not (is_tcp and opened and all_seen and (opened == flows or is_cut)):
        text = _flows_in(flows, end - start)
        return f"{text}, with a connection held for {_span(longest)}" if is_tcp and longest >= LONG else text
    text = _flows_in(opened, end - start, "connection")
    return f"{text}, the longest held for {_span(longest)}" if opened > 1 and longest >= LONG else text


def amounts(conversations: Sequence[Conversation]) -> str:
    """`about 3 kB sent and 1.2 MB received`, or nothing if there was no data to speak of."""
    sent, received = sum(one.sent for one in conversations), sum(one.received for one in conversations)
    parts = [
        f"{volume(size)} {verb}" for size, verb in ((sent, "sent"), (received, "received")) if size >= 1000
    ]
    return f"about {' and '.join(parts)}" if parts else ""


def on_services(conversations: Sequence[Conversation]) -> str:
    """`on 80/tcp and 443/tcp`"""
    services = dict.fromkeys(one.service for one in conversations)
    if ported := [service_name(one) for one in services if one >> 16 in PORT_PROTOCOLS]:
        return f"on {some(ported, 'port')}"
    return f"over {some(list(dict.fromkeys(protocol_name(one >> 16) for one in services)), 'protocol')}"


def with_name(ip: str, name: str | None) -> str:
    return f"{ip} ({name.rstrip('.')})" if name and name != ip else ip


def server_of(conversations: Sequence[Conversation]) -> str:
    """With its name, if they agree on one."""
    names = set(filter(None, map(server_name, conversations)))
    return with_name(conversations[0].dst_ip, names.pop() if len(names) == 1 else None)


def port_of(service: int | None) -> int | None:
    return service & 0xFFFF if service is not None and service >> 16 in PORT_PROTOCOLS else None


def _flows_in(count: int, microseconds: int, noun: str = "flow") -> str:
    return counted(count, noun) + (
        f" {'of' if count == 1 else 'in'} {_span(microseconds)}" if microseconds >= MICROSECONDS else ""
    )


def _span(microseconds: int) -> str:
    return span(microseconds / MICROSECONDS)
