"""DNS: a flow's questions and failures, and what its names look like."""

from collections.abc import Iterator
from enum import IntFlag
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.protocols.announcements import Announced, Outbox
from flowguard.protocols.declaration import (
    APP_PROTOCOL,
    Column,
    Measures,
    OpeningParser,
    PacketParser,
    Protocol,
)
from flowguard.protocols.dns_answers import DNS_PORT, LOOKED_UP, link_lookups, read_answers
from flowguard.protocols.dns_format import (
    HEADER,
    MAX_LABEL,
    QUESTION_TAIL,
    RESPONSE,
    append_dotted,
    is_message,
    name_end,
)
from flowguard.protocols.dns_logs import logged_lookups
from flowguard.protocols.hostname import HOSTNAME, MAX_NAME
from flowguard.protocols.ip import TCP, UDP
from flowguard.protocols.logs import Arrays, FlowRecords, SideLog
from flowguard.protocols.name_shapes import NAME_PREFIX, measure_names
from flowguard.protocols.opening import Opening, opening_kernel, turn_bytes
from flowguard.protocols.texts import Texts, lower
from flowguard.runtime.compiling import checked_part
from flowguard.runtime.hashing import placed
from flowguard.runtime.words import be16, u8
from flowguard.scales import COUNT, RATIO, SHARE, WHOLE, Feature, Grouping, Statistic, floats

DNS_PORTS = (DNS_PORT, 5353, 5355)  # with multicast DNS and LLMNR, which share its format
LOCAL_NAME_PORTS = (137, 5353, 5355)  # DNS-shaped, but they name neighbours, not domains

_LAST_OPCODE, _MAX_QUESTIONS = 6, 64


class DnsTypes(IntFlag):
    """The record types that a flow asks for."""

    A = 1 << 0
    AAAA = 1 << 1
    CNAME = 1 << 2
    MX = 1 << 3
    NS = 1 << 4
    PTR = 1 << 5
    SOA = 1 << 6
    SRV = 1 << 7
    TXT = 1 << 8
    NULL = 1 << 9
    HTTPS = 1 << 10  # or SVCB
    DNSSEC = 1 << 11
    ANY = 1 << 12
    TRANSFER = 1 << 13  # of a zone
    OTHER = 1 << 14


_TYPE_NUMBERS = {
    "A": 1,
    "NS": 2,
    "CNAME": 5,
    "SOA": 6,
    "NULL": 10,
    "PTR": 12,
    "MX": 15,
    "TXT": 16,
    "AAAA": 28,
}
_TYPE_NUMBERS |= {"SRV": 33, "DS": 43, "RRSIG": 46, "NSEC": 47, "DNSKEY": 48, "NSEC3": 50, "SVCB": 64}
_TYPE_NUMBERS |= {"HTTPS": 65, "IXFR": 251, "AXFR": 252, "ANY": 255}
_TYPE_FAMILIES = dict.fromkeys(("DS", "RRSIG", "NSEC", "DNSKEY", "NSEC3"), "DNSSEC")
_TYPE_FAMILIES |= {"SVCB": "HTTPS", "IXFR": "TRANSFER", "AXFR": "TRANSFER"}
_LATER_TYPES = 256  # this entry stands for every type from it on
_TYPE_BITS = np.full(_LATER_TYPES + 1, DnsTypes.OTHER, np.uint16)
_TYPE_BITS[list(_TYPE_NUMBERS.values())] = [
    DnsTypes[_TYPE_FAMILIES.get(name, name)] for name in _TYPE_NUMBERS
]


@checked_part
def _question_hash(payload: np.ndarray, at: int) -> np.int64:
    """A hash of the start of the name at `at`: the part that a header-only capture keeps. Never zero."""
    total, label_at = np.uint64(0), at
    for place in range(at, min(at + NAME_PREFIX, len(payload))):
        byte = u8(payload, place)
        if place == label_at:
            if byte == 0 or byte > MAX_LABEL:
                break
            label_at += 1 + byte
        total += placed(place - at, lower(byte))
    return np.int64(total) & 0xFFFFFFFF | 1


@checked_part
def _count_question(message: np.ndarray, flow: Any) -> None:
    question = _question_hash(message, HEADER)
    flow.dns_queries += 1
    flow.dns_names += question != flow.last_question
    flow.last_question = question


@checked_part
def _read_message(message: np.ndarray, packet: Any, flow: Any, texts: Texts, outbox: Outbox) -> None:
    bits, questions = be16(message, 2), be16(message, 4)
    if bits >> 11 & 15 > _LAST_OPCODE or questions > _MAX_QUESTIONS:
        return
    if questions != 1 and flow.protocol == TCP:  # the middle of a long message
        return
    if bits & RESPONSE:
        flow.dns_failures += bits & 15 != 0
        read_answers(message, packet, flow, texts, outbox)
    elif questions:
        _count_question(message, flow)
    if questions:
        flow.is_dns = True
        if not flow.hostname:
            flow.hostname = append_dotted(texts, message)
        end = name_end(message, HEADER)
        if end + QUESTION_TAIL <= len(message):  # a response repeats it, so one direction is enough
            flow.dns_types |= _TYPE_BITS[min(be16(message, end), _LATER_TYPES)]


@checked_part
def _parse(payload: np.ndarray, packet: Any, flow: Any, texts: Texts, outbox: Outbox) -> bool:
    if packet.protocol not in (TCP, UDP) or not (
        packet.src_port in DNS_PORTS or packet.dst_port in DNS_PORTS
    ):
        return False
    at = 0
    if flow.protocol == TCP and len(payload) >= 2 + HEADER and be16(payload, 6) == 1:
        at = 2  # after the length, which some send in a segment of its own
    if at + HEADER <= len(payload):
        _read_message(payload[at:], packet, flow, texts, outbox)
    return flow.is_dns


def _recognise(opening: Opening, found: Any, texts: Texts) -> bool:
    """DNS on another port. It is only named: its questions are not counted."""
    first, size = turn_bytes(opening, 0), opening.turns[0].size
    if opening.connection.protocol == TCP:
        return len(first) > 2 and be16(first, 0) <= size - 2 and is_message(first[2:], be16(first, 0))
    return opening.connection.protocol == UDP and is_message(first, size)


def _type_bits(numbers: pa.Array) -> pa.Array:
    places = np.minimum(np.asarray(numbers.fill_null(0)), _LATER_TYPES).astype(np.intp)
    return pa.array(_TYPE_BITS[places], mask=np.asarray(numbers.is_null()))


def _logged(name: pa.Array, question: pa.Array, failed: pa.Array, type_numbers: pa.Array) -> Arrays:
    return {
        APP_PROTOCOL.name: pa.repeat("dns", len(name)),
        "hostname": name,
        "dns_question": question,
        "dns_failed": failed,
        "dns_types": _type_bits(type_numbers),
    }


def _from_zeek(row: Arrays) -> Arrays:
    return _logged(row["hostname"], row["hostname"], pc.greater(row["code"], 0), row["type"])


def _from_eve(event: Arrays) -> Arrays:
    """From Suricata 8, a query is a "request" and its name is in a list."""
    name = pc.coalesce(event["hostname"], pc.ascii_lower(event["listed_name"]))
    asks = pc.is_in(event["type"], pa.array(["query", "request"]))
    failed = pc.and_(pc.not_equal(event["code"], "NOERROR"), name.is_valid())
    kind = pc.coalesce(event["listed_kind"], event["kind"])
    numbers = pa.array(_TYPE_NUMBERS.values()).take(pc.index_in(kind, pa.array(_TYPE_NUMBERS.keys())))
    asked = pc.if_else(pc.and_(asks, kind.is_valid()), numbers.fill_null(_LATER_TYPES), None)
    return _logged(name, pc.if_else(asks, name, None), failed, asked)


def _zeek_lookups(row: Arrays) -> Iterator[Announced]:
    """Its answers have no types, and a text record may look like an address."""
    for_address = pc.is_in(row["type"], pa.array([_TYPE_NUMBERS["A"], _TYPE_NUMBERS["AAAA"], None], "double"))
    return logged_lookups(row, row["hostname"], pc.if_else(for_address, row["answers"], None))


def _eve_lookups(event: Arrays) -> Iterator[Announced]:
    """Suricata lists the answers one by one, or grouped by type, or both."""
    for_address = pc.is_in(pc.coalesce(event["listed_kind"], event["kind"]), pa.array(["A", "AAAA", None]))
    answers = pc.coalesce(event["ipv4"], event["ipv6"], pc.if_else(for_address, event["answers"], None))
    return logged_lookups(event, pc.coalesce(event["hostname"], event["listed_name"]), answers)


def _merge(records: FlowRecords) -> Arrays:
    """Count logged questions and failures as `_read_message` counts them in packets."""
    if "dns_question" not in records:
        return {}
    question = records.column("dns_question")
    asks = np.asarray(question.is_valid())
    name = pc.utf8_slice_codeunits(question.drop_null(), 0, NAME_PREFIX).dictionary_encode().indices
    flow = records.flow_of(np.flatnonzero(asks))
    new_name = np.zeros(len(asks), bool)
    new_name[asks] = (np.diff(flow, prepend=-1) != 0) | (np.diff(name.to_numpy(), prepend=-1) != 0)
    failed = np.asarray(records.column("dns_failed").fill_null(False))
    counted = {"dns_queries": asks, "dns_names": new_name, "dns_failures": failed}
    not_dns = records.total(asks) == 0
    totals = {column: pa.array(records.total(rows), mask=not_dns) for column, rows in counted.items()}
    types = np.bitwise_or.reduceat(np.asarray(records.column("dns_types").fill_null(0)), records.firsts)
    totals["dns_types"] = pa.array(types, mask=types == 0)
    return {  # another export, read with the logs, may state the counts itself
        column: pc.coalesce(total, records.first_stated(column)) if column in records else total
        for column, total in totals.items()
    }


def _measure(flows: pa.Table) -> Measures:
    rows = np.flatnonzero((floats(flows["dns_queries"]) > 0) & np.asarray(flows["hostname"].is_valid()))
    rows = rows[~np.isin(floats(flows["dst_port"].take(rows)), LOCAL_NAME_PORTS)]
    queries, names, failures = (
        floats(flows[name].take(rows)) for name in ("dns_queries", "dns_names", "dns_failures")
    )
    asked = flows["hostname"].take(rows).combine_chunks().dictionary_encode()
    shapes, places = measure_names(asked.dictionary), asked.indices.to_numpy()
    return rows, {measure: values[places] for measure, values in shapes.items()} | {
        "dns_names": names,
        "dns_fresh": (names - 1) / queries,
        "dns_failed": np.minimum(failures / queries, 1),
    }


_COLUMNS = (
    Column("dns_queries", pa.int32()),
    Column("dns_names", pa.int32()),  # the first question, and each whose name differs from the last
    Column("dns_failures", pa.int32()),  # responses whose code is not NOERROR
    HOSTNAME,
    Column("dns_types", pa.uint16(), since=2),  # DnsTypes
    Column("dns_answers", pa.int32(), since=2),  # records in the answer sections
    Column("dns_answer_kinds", pa.uint8(), since=2),  # AnswerKinds
)

DNS = Protocol(
    "dns",
    (*_COLUMNS, LOOKED_UP),
    packets=PacketParser(
        _parse, _COLUMNS, state=(("last_question", np.uint32),), announced_bytes=2 * MAX_NAME
    ),
    openings=OpeningParser(opening_kernel(_recognise)),
    link=link_lookups,
    logs=(
        SideLog(
            "zeek",
            "dns",
            {"hostname": "query", "code": "rcode", "type": "qtype", "answers": "answers"},
            _from_zeek,
            numbers=("code", "type"),
            ports=DNS_PORTS,  # Zeek logs NetBIOS names there too
            announce=_zeek_lookups,
            signatures=("trans_id, rcode", "query"),
        ),
        SideLog(
            "eve",
            "dns",
            {
                "type": "dns.type",
                "hostname": "dns.rrname",
                "listed_name": "dns.queries.0.rrname",
                "code": "dns.rcode",
                "kind": "dns.rrtype",
                "listed_kind": "dns.queries.0.rrtype",
                "answers": "dns.answers.*.rdata",
                "ipv4": "dns.grouped.A",
                "ipv6": "dns.grouped.AAAA",
            },
            _from_eve,
            announce=_eve_lookups,
        ),
    ),
    merge=_merge,
    measure=_measure,
    features=(
        Feature("dns_names", COUNT, "{:,.0f} different DNS names in one flow"),
        Feature("dns_fresh", SHARE, "{:.0%} of a flow's DNS questions for a new name"),
        Feature("dns_failed", SHARE, "{:.0%} of a flow's DNS questions failing"),
        Feature("name_length", WHOLE, "DNS names of {:.0f} characters or more"),
        Feature("name_label", WHOLE, "DNS labels of {:.0f} characters or more"),
        Feature("name_entropy", RATIO, "DNS labels with {:.1f} bits of entropy per character"),
        Feature("name_digits", SHARE, "DNS labels that are {:.0%} digits"),
        Feature("name_vowels", SHARE, "DNS labels that are {:.0%} vowels"),
    ),
    statistics={
        "names": Statistic(COUNT, "{:,.0f} different names", "distinct"),
        "domains": Statistic(COUNT, "{:,.0f} different domains", "distinct"),
        "dns_failed": Statistic(SHARE, "{:.0%} failing", "mean"),
        "name_label": Statistic(WHOLE, "labels of {:.0f} characters", "mean"),
        "name_vowels": Statistic(SHARE, "labels that are {:.0%} vowels", "mean"),
    },
    groupings=(
        Grouping(
            "lookups",
            "in this client's look-ups",
            by=("clients",),
            spans={
                "minute": "names domains dns_failed name_label name_vowels",
                "hour": "flows names domains",
            },
        ),
        Grouping(
            "domain",
            "in this client's look-ups of this domain",
            by=("clients", "domains"),
            spans={"minute": "names", "hour": "flows names name_label dns_failed data_lookups received"},
        ),
    ),
    topics=(
        ("name_label", "name_length"),
        ("name_entropy", "name_digits", "name_vowels"),
        ("names", "dns_names", "domains"),
    ),
)
