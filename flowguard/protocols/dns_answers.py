"""DNS answers: what kinds a flow got, and the names that they give to later connections and to neighbours."""

from enum import IntFlag
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.addresses import IPV4_MAPPED
from flowguard.protocols.announcements import (
    DAY,
    FORESIGHT,
    Announcements,
    Outbox,
    address_halves,
    address_key,
    announce,
    announcement_kind,
    connection_starts,
    is_news,
    note_of,
    packet_time,
)
from flowguard.protocols.declaration import Column
from flowguard.protocols.dns_format import (
    HEADER,
    QUESTION_TAIL,
    RECORD_TAIL,
    UNREADABLE,
    append_dotted,
    label_at,
    name_end,
    name_hash,
)
from flowguard.protocols.hardware import MULTICAST_NAME, hardware_addresses, holder_key, is_ipv4, is_private
from flowguard.protocols.hosts import announce_name
from flowguard.protocols.ip import TCP
from flowguard.protocols.logs import Arrays
from flowguard.protocols.nulls import first_known, nullable
from flowguard.protocols.texts import Texts, append_byte, append_text
from flowguard.runtime.compiling import checked_part
from flowguard.runtime.hashing import text_keys
from flowguard.runtime.words import be16, be32, be64, u8

DNS_PORT = 53
LOOKED_UP = Column("looked_up", pa.bool_(), since=2)

LOOKUP = announcement_kind("looked-up name")  # under `lookup_key`
# Under the address and the client's hardware address: with IPv6, a host asks from one address and connects
# from another.
MACHINE_LOOKUP = announcement_kind("name looked up by a machine")
ANSWERS_SEEN = announcement_kind("DNS answers are seen")  # under 1 for IPv4 clients, and 0 for the others
LOOKUP_LIFE = DAY  # programs keep an address long after its record's time to live


class AnswerKinds(IntFlag):
    PUBLIC = 1 << 0  # any address but those below
    PRIVATE = 1 << 1  # IPv4
    LOOPBACK = 1 << 2  # 127.0.0.0/8, as block lists answer
    UNSPECIFIED = 1 << 3  # 0.0.0.0 or ::, as filters answer
    ALIAS = 1 << 4
    DATA = 1 << 5  # TXT or NULL
    OTHER = 1 << 6


_PUBLIC, _PRIVATE, _LOOPBACK, _UNSPECIFIED, _ALIAS, _DATA, _OTHER = map(int, AnswerKinds)
_A, _CNAME, _NULL, _TXT, _AAAA = 1, 5, 10, 16, 28
_LOOPBACK_NETWORK = IPV4_MAPPED >> 24 | 127
_UUID_SIZE, _HYPHEN = 36, ord("-")


@checked_part
def lookup_key(client_high: Any, client_low: Any, high: Any, low: Any) -> Any:
    """Takes arrays too."""
    return address_key(high, low, address_key(client_high, client_low, 0))


@checked_part
def _address_at(message: np.ndarray, at: int, kind: int) -> tuple[Any, Any]:
    if kind == _AAAA:
        return np.int64(be64(message, at)), np.int64(be64(message, at + 8))
    return np.int64(0), IPV4_MAPPED | np.int64(be32(message, at))


@checked_part
def _address_kind(high: int, low: int) -> int:
    if high == 0 and low in (0, IPV4_MAPPED):
        return _UNSPECIFIED
    if high == 0 and low >> 24 == _LOOPBACK_NETWORK:
        return _LOOPBACK
    return _PRIVATE if is_private(high, low) else _PUBLIC


@checked_part
def _announce_lookup(high: int, low: int, name: int, packet: Any, outbox: Outbox) -> None:
    time, key = packet_time(packet), lookup_key(packet.dst_high, packet.dst_low, high, low)
    announce(outbox, LOOKUP, key, time, time + LOOKUP_LIFE, name)
    if not (is_ipv4(high, low) and is_ipv4(packet.dst_high, packet.dst_low)):
        machine = holder_key(packet.dst_high, packet.dst_low, outbox)
        if machine:
            announce(outbox, MACHINE_LOOKUP, address_key(high, low, machine), time, time + LOOKUP_LIFE, name)


@checked_part
def _announce_answers_seen(packet: Any, texts: Texts, outbox: Outbox) -> None:
    time, key = packet_time(packet), np.uint64(is_ipv4(packet.dst_high, packet.dst_low))
    if is_news(note_of(outbox, ANSWERS_SEEN, key), 1, time):
        announce(outbox, ANSWERS_SEEN, key, time, time + LOOKUP_LIFE, append_byte(texts, 0, _HYPHEN))


@checked_part
def _announce_own_name(message: np.ndarray, owner: int, packet: Any, texts: Texts, outbox: Outbox) -> None:
    at = label_at(message, owner)
    if at != UNREADABLE:
        label = message[at + 1 : at + 1 + u8(message, at)]
        if len(label) != _UUID_SIZE or u8(label, 8) != _HYPHEN:  # browsers make those up, for calls
            announce_name(MULTICAST_NAME, append_text(texts, 0, label), packet, outbox)


@checked_part
def read_answers(message: np.ndarray, packet: Any, flow: Any, texts: Texts, outbox: Outbox) -> None:
    """An address is named only if the question leads to it, directly or by aliases in their order."""
    at, questions, answers = HEADER, be16(message, 4), be16(message, 6)
    flow.dns_answers = min(flow.dns_answers + answers, 1 << 30)
    for _ in range(questions):
        at = name_end(message, at) + QUESTION_TAIL
    from_resolver = packet.src_port == DNS_PORT
    wanted = name_hash(message, HEADER) if from_resolver and questions == 1 and answers else 0
    name, is_unnamed = 0, not from_resolver
    for _ in range(answers):
        owner, data = at, name_end(message, at) + RECORD_TAIL
        if data > len(message):
            return
        kind, size = be16(message, data - RECORD_TAIL), be16(message, data - 2)
        at, is_wanted = data + size, wanted != 0 and name_hash(message, owner) == wanted
        if kind == _CNAME:
            flow.dns_answer_kinds |= _ALIAS
            wanted = name_hash(message, data) if is_wanted else wanted
        elif (kind, size) != (_A, 4) and (kind, size) != (_AAAA, 16):
            flow.dns_answer_kinds |= _DATA if kind in (_TXT, _NULL) else _OTHER
        elif at > len(message):
            return
        else:
            high, low = _address_at(message, data, kind)
            flow.dns_answer_kinds |= _address_kind(high, low)
            if is_wanted:
                name = name or append_dotted(texts, message)
                _announce_lookup(high, low, name, packet, outbox)
            elif is_unnamed and (high, low) == (np.int64(packet.src_high), np.int64(packet.src_low)):
                is_unnamed = False
                _announce_own_name(message, owner, packet, texts, outbox)
    if name:  # and no answer was cut off: a capture of headers alone does not show what was looked up
        _announce_answers_seen(packet, texts, outbox)


def link_lookups(flows: pa.Table, announcements: Announcements) -> Arrays:
    if LOOKUP not in announcements:
        return {}
    client, server, starts = (
        address_halves(flows, "src"),
        address_halves(flows, "dst"),
        connection_starts(flows),
    )
    names = announcements.find(LOOKUP, lookup_key(*client, *server), starts)
    if MACHINE_LOOKUP in announcements:
        machines = text_keys(hardware_addresses(address_key(*client, 0), starts, announcements))
        names = first_known(names, announcements.find(MACHINE_LOOKUP, address_key(*server, machines), starts))

    named = np.asarray(names.is_valid())
    seen = announcements.find(ANSWERS_SEEN, is_ipv4(*client).astype(np.uint64), starts, FORESIGHT)
    # A connection that was already open may have been looked up before the input begins.
    began_unseen = pc.and_(pc.equal(flows["protocol"], TCP), flows["connection_age"].is_null())
    would_show = np.asarray(seen.is_valid()) & announcements.is_complete(LOOKUP, starts)
    known = named | (would_show & ~np.asarray(began_unseen.fill_null(False)))
    return {
        "hostname": pc.if_else(flows["dns_queries"].is_null(), names, None),  # a DNS flow's is its question
        LOOKED_UP.name: nullable(named, known),
    }
