"""DNS: a flow's questions and failures, and what its names look like."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.protocols.announcements import Outbox
from flowguard.protocols.declaration import Column, Measures, PacketParser, Protocol
from flowguard.protocols.hostname import HOSTNAME, MAX_NAME
from flowguard.protocols.ip import TCP, UDP
from flowguard.protocols.logs import Arrays, FlowRecords, SideLog
from flowguard.protocols.name_shapes import NAME_PREFIX, measure_names
from flowguard.protocols.texts import Texts, append_byte, append_name, lower
from flowguard.runtime.compiling import checked_part
from flowguard.runtime.hashing import placed
from flowguard.runtime.words import be16, u8
from flowguard.scales import COUNT, RATIO, SHARE, WHOLE, Feature, Grouping, Statistic, floats

DNS_PORTS = (53, 5353, 5355)  # with multicast DNS and LLMNR, which share its format
LOCAL_NAME_PORTS = (137, 5353, 5355)  # DNS-shaped, but they name neighbours, not domains

_HEADER, _RESPONSE, _LAST_OPCODE, _MAX_QUESTIONS, _MAX_LABEL = 12, 0x8000, 6, 64, 63
_DOT = ord(".")


@checked_part
def _question_hash(payload: np.ndarray, at: int) -> np.int64:
    """A hash of the start of the name at `at`: the part that a header-only capture keeps. Never zero."""
    total, label_at = np.uint64(0), at
    for place in range(at, min(at + NAME_PREFIX, len(payload))):
        byte = u8(payload, place)
        if place == label_at:
            if byte == 0 or byte > _MAX_LABEL:
                break
            label_at += 1 + byte
        total += placed(place - at, lower(byte))
    return np.int64(total) & 0xFFFFFFFF | 1


@checked_part
def _keep_question(payload: np.ndarray, at: int, flow: Any, texts: Texts) -> None:
    """The name at `at`, as far as the packet holds it."""
    end = min(at + MAX_NAME, len(payload))
    while at + 1 < end and 0 < u8(payload, at) <= _MAX_LABEL:
        if flow.hostname:
            flow.hostname = append_byte(texts, flow.hostname, _DOT)
        following = at + 1 + u8(payload, at)
        flow.hostname = append_name(texts, flow.hostname, payload[at + 1 : min(following, end)])
        at = following


@checked_part
def _read_message(payload: np.ndarray, flow: Any, texts: Texts) -> None:
    at = 0
    if flow.protocol == TCP and len(payload) >= 2 + _HEADER and be16(payload, 6) == 1:
        at = 2  # after the length, which some send in a segment of its own
    if at + _HEADER > len(payload):
        return
    bits, questions = be16(payload, at + 2), be16(payload, at + 4)
    if bits >> 11 & 15 > _LAST_OPCODE or questions > _MAX_QUESTIONS:
        return
    if questions != 1 and flow.protocol == TCP:  # the middle of a long message
        return
    at += _HEADER
    if bits & _RESPONSE:
        flow.dns_failures += bits & 15 != 0
    elif questions:
        question = _question_hash(payload, at)
        flow.dns_queries += 1
        flow.dns_names += question != flow.last_question
        flow.last_question = question
    if questions:
        flow.is_dns = True
        if not flow.hostname:
            _keep_question(payload, at, flow, texts)


@checked_part
def _parse(payload: np.ndarray, packet: Any, flow: Any, texts: Texts, outbox: Outbox) -> bool:
    if packet.protocol in (TCP, UDP) and (packet.src_port in DNS_PORTS or packet.dst_port in DNS_PORTS):
        _read_message(payload, flow, texts)
        return True
    return False


def _from_zeek(row: Arrays) -> Arrays:
    failed = pc.greater(row["code"], 0)
    return {"hostname": row["hostname"], "dns_question": row["hostname"], "dns_failed": failed}


def _from_eve(event: Arrays) -> Arrays:
    """From Suricata 8, a query is a "request" and its name is in a list."""
    name = pc.coalesce(event["hostname"], pc.utf8_lower(event["listed_name"]))
    asks = pc.is_in(event["type"], pa.array(["query", "request"]))
    failed = pc.and_(pc.not_equal(event["code"], "NOERROR"), name.is_valid())
    return {"hostname": name, "dns_question": pc.if_else(asks, name, None), "dns_failed": failed}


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
    return rows, measure_names(flows["hostname"].take(rows).combine_chunks()) | {
        "dns_names": names,
        "dns_fresh": (names - 1) / queries,
        "dns_failed": np.minimum(failures / queries, 1),
    }


_COLUMNS = (
    Column("dns_queries", pa.int32()),
    Column("dns_names", pa.int32()),  # the first question, and each whose name differs from the last
    Column("dns_failures", pa.int32()),  # responses whose code is not NOERROR
    HOSTNAME,
)

DNS = Protocol(
    "dns",
    _COLUMNS,
    packets=PacketParser(_parse, _COLUMNS, state=(("last_question", np.uint32),)),
    logs=(
        SideLog(
            "zeek",
            "dns",
            {"hostname": "query", "code": "rcode"},
            _from_zeek,
            numbers=("code",),
            ports=DNS_PORTS,  # Zeek logs NetBIOS names there too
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
            },
            _from_eve,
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
            spans={"minute": "names", "hour": "flows names name_label dns_failed"},
        ),
    ),
    topics=(
        ("name_label", "name_length"),
        ("name_entropy", "name_digits", "name_vowels"),
        ("names", "dns_names", "domains"),
    ),
)
