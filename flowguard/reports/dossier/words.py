"""The sentences that the view and the document share."""

from flowguard.flows import MICROSECONDS
from flowguard.incidents.cases.case import Infection
from flowguard.incidents.cases.sentences import extent, on_services, server_of, with_name
from flowguard.incidents.dossier.activity import Channel, Contact, sent_by
from flowguard.incidents.dossier.dossier import Dossier, Identity
from flowguard.incidents.dossier.parts import Part
from flowguard.incidents.dossier.standing import ALLOWED, FLAGGED
from flowguard.incidents.incidents import hosts_of, services_of, total
from flowguard.incidents.phrases import failures
from flowguard.incidents.profiles import Profile
from flowguard.incidents.wording import counted, span, volume
from flowguard.reports.overview import period
from flowguard.reports.result import Result


def infection_of(dossier: Dossier, result: Result) -> Infection | None:
    return next((one for one in result.infected if one.host.ip == dossier.host.ip), None)


def headline(dossier: Dossier, result: Result) -> str:
    host, status, incidents = _named(dossier.host), dossier.standing.status, len(dossier.incidents)
    if dossier.peer:
        peer = next((_named(one) for one in dossier.peers if one.ip == dossier.peer), dossier.peer)
        outcome = {
            FLAGGED: f"flagged, in {counted(incidents, 'incident')}",
            ALLOWED: "silenced by the allow-list",
        }
        return f"{host} with {peer}: {outcome.get(status, 'not flagged')}"
    if infection := infection_of(dossier, result):
        since = period(infection.since, infection.since)
        return f"{with_name(dossier.host.ip, infection.host.name)} looks infected" + (
            since and f", since {since}"
        )
    if status == FLAGGED:
        return f"{host} is in {counted(incidents, 'incident')}"
    return f"{host} is not flagged" + (", because of the allow-list" if status == ALLOWED else "")


def why(dossier: Dossier, result: Result) -> list[str]:
    """What decided, and for what was not flagged, where else it is told."""
    sentences = list(dossier.why)
    if dossier.standing.status != FLAGGED:
        sentences += [f"It is told in {case.id} all the same." for case in dossier.cases[:1]]
        if dossier.leads:
            sentences.append(
                "It is a lead." if dossier.peer else f"It is in {counted(len(dossier.leads), 'lead')}."
            )
    if result.limits:
        sentences.append(f"The result is limited: {'; '.join(result.limits)}.")
    return sentences


def part_summary(part: Part) -> str:
    """`10.0.0.5 to 10.0.0.9 on 445/tcp: 3 flows, 84 kB in 2 s`"""
    profile = part.profile
    return f"{hosts_of(profile.sources)} to {hosts_of(profile.targets)}{_traffic(profile)}"


def contact_summary(contact: Contact) -> str:
    return with_name(contact.ip, contact.name) + _traffic(contact.profile)


def upload_summary(host: str, channel: Channel) -> str:
    return f"about {volume(sent_by(host, channel))} to {_other_end(host, channel)}: {extent(channel)}"


def longest_summary(host: str, channel: Channel) -> str:
    return f"{span(held(channel))} with {_other_end(host, channel)}"


def held(channel: Channel) -> float:
    """Its longest connection, in seconds."""
    return max(one.longest for one in channel) / MICROSECONDS


def _other_end(host: str, channel: Channel) -> str:
    if channel[0].src_ip == host:
        return f"{server_of(channel)} {on_services(channel)}"
    return f"{channel[0].src_ip}, which called {on_services(channel)}"


def _traffic(profile: Profile) -> str:
    where = services_of(profile)
    amounts = [counted(profile.flows, "flow")]
    if size := total(profile, "bytes"):
        amounts.append(volume(size))
    if profile.seconds and profile.seconds >= 1:
        amounts[-1] += f" in {span(profile.seconds)}"
    amounts += filter(None, [failures(profile)])
    return (where and f" {'on' if profile.services.distinct else 'over'} {where}") + f": {', '.join(amounts)}"


def _named(identity: Identity) -> str:
    (_, holder), *later = identity.holders
    return with_name(identity.ip, None if later else holder.name)
