"""sFlow version 5 (sflow.org/sflow_version_5.txt). Each flow sample is a record of one packet."""

import numpy as np

from flowguard.readers.binary.messages import Batch
from flowguard.readers.binary.sampled_frames import ETHERNET_LINK, add_frames
from flowguard.readers.binary.tables import DAMAGED, Columns, Tables
from flowguard.readers.binary.words import Words
from flowguard.runtime.compiling import checked_kernel, checked_part
from flowguard.runtime.words import be32

_FLOW_SAMPLE, _EXPANDED_FLOW_SAMPLE = 1, 3
_NOTHING, _HEADER, _IPV4, _IPV6 = 0, 1, 3, 4  # what a sample's records say of its packet
_SHORTEST_SAMPLE = 40
_HEADER_FIELDS, _IPV4_FIELDS, _IPV6_FIELDS = 16, 32, 56  # bytes
_LINKS = {1: ETHERNET_LINK, 7: 9, 11: 101, 12: 101, 13: 219}  # sFlow's header protocols as pcap's link types
_UNKNOWN_LINK = 0xFFFF


def add_sflow(tables: Tables, batch: Batch) -> None:
    words, messages = batch.words, batch.messages
    if not len(messages):
        return
    found = np.empty((messages["captured"].sum() // _SHORTEST_SAMPLE + 1, 4), np.int64)
    is_damaged = np.zeros(len(messages), bool)
    owner, rate, form, at = found[: _walk_samples(words.data, messages, found, is_damaged)].T
    tables.count(DAMAGED, messages["input"][is_damaged & (messages["captured"] == messages["size"])])

    is_ipv4 = words.unsigned(messages["at"] + 4, 4)[:, None] == 1
    agent = np.where(is_ipv4, words.addresses(messages["at"] + 8, 4), words.addresses(messages["at"] + 8, 16))
    time = messages["time"][owner]  # a sample has none of its own
    known = {"input": messages["input"][owner], "exporter": agent[owner], "sampling_rate": rate}
    known |= {"start": time, "end": time}

    def of(wanted: int) -> Columns:
        return {name: column[form == wanted] for name, column in known.items()}

    tables.count("no addresses", of(_NOTHING)["input"])
    _add_headers(tables, words, at[form == _HEADER], of(_HEADER))
    for wanted, size in ((_IPV4, 4), (_IPV6, 16)):
        tables.add(of(wanted) | _summaries(words, at[form == wanted], size))


def _add_headers(tables: Tables, words: Words, at: np.ndarray, known: Columns) -> None:
    protocol, length, stripped, size = (
        words.unsigned(at + 4 * place, 4).astype(np.int64) for place in range(4)
    )
    links = np.select([protocol == number for number in _LINKS], list(_LINKS.values()), _UNKNOWN_LINK)
    add_frames(tables, words, at + _HEADER_FIELDS, size, links, known, length - stripped)


def _summaries(words: Words, at: np.ndarray, address_size: int) -> Columns:
    """Some agents send a packet's fields in place of its header."""
    ports = at + 8 + 2 * address_size
    return {
        "src_bytes": words.unsigned(at, 4),
        "src_packets": np.ones(len(at)),
        "protocol": words.unsigned(at + 4, 4),
        "src_ip": words.addresses(at + 8, address_size),
        "dst_ip": words.addresses(at + 8 + address_size, address_size),
        "src_port": words.unsigned(ports, 4),
        "dst_port": words.unsigned(ports + 4, 4),
        "src_flags": words.unsigned(ports + 8, 4) & 0xFF,
    }


@checked_part
def _best_record(data: np.ndarray, at: int, end: int) -> tuple[int, int]:
    """Of the records whose count lies at `at`: the form and place of the packet's. -1 if they are damaged."""
    form, place, count = _NOTHING, 0, be32(data, at)
    at += 4
    for _ in range(count):
        if at + 8 > end or at + 8 + be32(data, at + 4) > end:
            return -1, 0
        tag, length, at = be32(data, at), be32(data, at + 4), at + 8
        if tag == _HEADER:
            return (_HEADER if _HEADER_FIELDS + be32(data, at + 12) <= length else -1), at
        if (tag == _IPV4 and length >= _IPV4_FIELDS) or (tag == _IPV6 and length >= _IPV6_FIELDS):
            form, place = tag, at
        at += length
    return form, place


@checked_kernel
def _walk_samples(data: np.ndarray, messages: np.ndarray, found: np.ndarray, is_damaged: np.ndarray) -> int:
    count = 0
    for number in range(len(messages)):
        at, end = messages[number].at, messages[number].at + messages[number].captured
        at += 28 if be32(data, at + 4) == 1 else 40  # the header, with an IPv4 or IPv6 agent
        is_damaged[number] = at > end
        for _ in range(be32(data, at - 4) if at <= end else 0):
            if at + 8 > end or at + 8 + be32(data, at + 4) > end:
                is_damaged[number] = True
                break
            tag, body = be32(data, at), at + 8
            at = body + be32(data, at + 4)
            if tag != _FLOW_SAMPLE and tag != _EXPANDED_FLOW_SAMPLE:
                continue
            rate_at, records_at = (body + 8, body + 28) if tag == _FLOW_SAMPLE else (body + 12, body + 40)
            form, place = _best_record(data, records_at, at) if records_at + 4 <= at else (-1, 0)
            if form < 0:
                is_damaged[number] = True
                continue
            found[count, 0], found[count, 1] = number, be32(data, rate_at)
            found[count, 2], found[count, 3] = form, place
            count += 1
    return count
