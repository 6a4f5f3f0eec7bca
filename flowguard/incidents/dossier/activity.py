"""What a host did: whom it called and who called it, its largest uploads and its longest connections."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.incidents.conversations import (
    Conversation,
    ConversationLog,
    as_conversations,
    channel_keys,
    keys_of,
)
from flowguard.incidents.dossier.followed import FollowedFlows, Grouped, urgency
from flowguard.incidents.dossier.standing import Standing, standings
from flowguard.incidents.keys import extremes, first_rows, group
from flowguard.incidents.profiles import Profile, profile_incidents

CONTACTS, CHANNELS = 100, 20  # listed: in each direction; of uploads, and of connections
LEAST_UPLOAD = 1000  # bytes
LEAST_HELD = 1_000_000  # microseconds

Channel = list[Conversation]  # all that one client did with one service; of an upload, with one server


@dataclass(frozen=True)
class Contact:
    """Another host, and the flows with it in one direction."""

    ip: str
    name: str | None
    profile: Profile
    standing: Standing


@dataclass(frozen=True)
class Contacts:
    count: int
    listed: list[Contact]  # flagged ones first, then by their highest score


@dataclass(frozen=True)
class Activity:
    destinations: Contacts
    callers: Contacts
    uploads: list[Channel]  # by what the host sent, as client or server
    longest: list[Channel]


def describe_activity(
    host: str, followed: FollowedFlows, log: ConversationLog, incident_of: np.ndarray
) -> Activity:
    destinations, callers = (_contacts(followed, outgoing, incident_of) for outgoing in (True, False))
    (own,) = keys_of([host])
    if (rows := log.touching(np.array([own]), incident_of)) is None:
        return Activity(destinations, callers, [], [])
    channel, pair = group(channel_keys(rows)), group(rows["client"].to_numpy(), rows["server"].to_numpy())
    sent = np.where(rows["client"].to_numpy() == own, rows["sent"].to_numpy(), rows["received"].to_numpy())
    held = extremes(np.maximum, channel, rows["longest"].to_numpy())
    uploads = _largest(rows, pair, np.bincount(pair, sent), LEAST_UPLOAD)
    return Activity(destinations, callers, uploads, _largest(rows, channel, held, LEAST_HELD))


def sent_by(host: str, channel: Channel) -> int:
    return sum(one.sent if one.src_ip == host else one.received for one in channel)


def without_questions(flows: pa.Table, is_question: np.ndarray | pa.ChunkedArray) -> pa.Table:
    """So that a resolver does not take the name that it was asked for."""
    names = pc.if_else(is_question, None, flows["hostname"])
    return flows.set_column(flows.column_names.index("hostname"), "hostname", names)


def _largest(rows: pa.Table, groups: np.ndarray, sizes: np.ndarray, least: int) -> list[Channel]:
    best = np.argsort(-sizes, kind="stable")[:CHANNELS]
    return [as_conversations(rows.filter(groups == one)) for one in best[sizes[best] >= least]]


def _contacts(followed: FollowedFlows, outgoing: bool, incident_of: np.ndarray) -> Contacts:
    other = "dst" if outgoing else "src"
    keys, urgencies = [np.empty(0, np.uint64)], [np.empty(0)]
    for flows in followed:
        own = np.asarray(pc.and_(pc.equal(flows["outgoing"], outgoing), flows[f"{other}_ip"].is_valid()))
        own_keys, own_urgencies = _highest(flows["contact"].to_numpy()[own], urgency(flows)[own])
        keys.append(own_keys)
        urgencies.append(own_urgencies)
    distinct, highest = _highest(np.concatenate(keys), np.concatenate(urgencies))
    if not len(distinct):
        return Contacts(0, [])
    best = distinct[np.argsort(-highest, kind="stable")[:CONTACTS]]
    one_pass = followed.grouped("contact", best)

    def named() -> Iterator[Grouped]:
        return ((places, without_questions(flows, flows["is_question"])) for places, flows in one_pass())

    profiles, _ = profile_incidents(named(), len(best))
    described = zip(profiles, standings(one_pass(), len(best), incident_of), strict=True)
    return Contacts(len(distinct), [_contact(profile, standing, outgoing) for profile, standing in described])


def _highest(keys: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each key once, with its highest value."""
    groups = group(keys)
    return keys[first_rows(groups)], extremes(np.maximum, groups, values)


def _contact(profile: Profile, standing: Standing, outgoing: bool) -> Contact:
    if not outgoing:
        return Contact(profile.sources.first, profile.details.get("src_name"), profile, standing)
    name = profile.details.get("dst_name") or profile.hostnames.first
    return Contact(profile.targets.first, name, profile, standing)
