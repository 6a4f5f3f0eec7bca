"""FTP's data connections, which are known only from what their control connection announces."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard import addresses
from flowguard.addresses import IPV4_MAPPED
from flowguard.protocols.announcements import (
    FORESIGHT,
    MINUTE,
    Announced,
    Announcements,
    Outbox,
    address_halves,
    address_key,
    announce,
    announcement_kind,
    connection_starts,
    packet_time,
)
from flowguard.protocols.declaration import APP_PROTOCOL, Column, PacketParser, Protocol
from flowguard.protocols.ip import TCP
from flowguard.protocols.logs import Arrays, Service, SideLog, logged_times
from flowguard.protocols.nulls import at_rows, first_known
from flowguard.protocols.patterns import matches
from flowguard.protocols.scanning import decimal_at, line_at
from flowguard.protocols.spelling import as_from_packets
from flowguard.protocols.texts import Texts, append_byte, append_text
from flowguard.runtime.compiling import checked_part
from flowguard.runtime.hashing import combine
from flowguard.runtime.words import be32, u8

CHANNEL = announcement_kind("FTP data channel")  # under `channel_key`: the command's line, or "-" until then
_CHANNEL_LIFE = 5 * MINUTE
_NAME = "ftp-data"
_COMMAND_SIZE, _MAX_FILE = 4, 255
_FILE_COMMANDS, _LIST_COMMANDS = ("retr", "stor", "stou", "appe"), ("list", "nlst", "mlsd")
_FILE = Column("ftp_file", pa.string(), limit=_MAX_FILE, whole=True, reported=True, since=2)

_LOWER_CASE = 0x20202020
_PORT, _PASSIVE, _EXTENDED_PORT, _EXTENDED_PASSIVE = map(int.from_bytes, (b"port", b"227 ", b"eprt", b"229 "))
_TRANSFERS = tuple(int.from_bytes(command.encode()) for command in _FILE_COMMANDS + _LIST_COMMANDS)
_SPACE, _COMMA, _BAR, _HYPHEN = b" ,|-"
_MAX_OFFER = 128  # bytes in which a line must state its port

_STATE = (
    ("ftp_offered_at", np.int64),
    ("ftp_address", np.uint32),  # the IPv4 address that was stated, if any
    ("ftp_port", np.uint16),  # 0 unless a channel awaits its command
    ("ftp_passive", np.bool_),
)


@checked_part
def channel_key(caller_high: Any, caller_low: Any, high: Any, low: Any, port: Any) -> Any:
    """For a connection to an address and port. Takes arrays too."""
    return address_key(high, low, address_key(caller_high, caller_low, port))


@checked_part
def _six_numbers(line: np.ndarray) -> int:
    """An address and port that are spelled "10,0,0,1,19,137", as one number; or 0."""
    at, count, total = _COMMAND_SIZE, 0, 0
    while at < len(line):
        number, end = decimal_at(line, at)
        count, total = (count + 1, total << 8 | number) if 0 <= number < 256 else (0, 0)
        if count == 6:
            return total
        if end == len(line) or u8(line, end) != _COMMA:
            count = total = 0
        at = end + 1
    return 0


@checked_part
def _port_between_bars(line: np.ndarray) -> int:
    """Of "|2|::1|5001|" or "|||5001|"; or 0."""
    bars = 0
    for at in range(len(line)):
        bars += u8(line, at) == _BAR
        if bars == 3:
            port = decimal_at(line, at + 1)[0]
            return port if 0 < port <= 0xFFFF else 0
    return 0


@checked_part
def _announce_channel(text: int, sender_listens: bool, packet: Any, flow: Any, outbox: Outbox) -> None:
    """Behind NAT the stated address is not the one on the wire, so the control connection's counts too."""
    listener, caller = (packet.src_high, packet.src_low), (packet.dst_high, packet.dst_low)
    if not sender_listens:
        listener, caller = caller, listener
    time = packet_time(packet)
    # A passive connection is opened before its command is sent.
    since = flow.ftp_offered_at if time - flow.ftp_offered_at <= FORESIGHT else time
    stated = (np.uint64(0), np.uint64(IPV4_MAPPED | flow.ftp_address)) if flow.ftp_address else listener
    for high, low in (listener, stated):
        key = channel_key(caller[0], caller[1], high, low, flow.ftp_port)
        announce(outbox, CHANNEL, key, since, time + _CHANNEL_LIFE, text)


@checked_part
def _parse(payload: np.ndarray, packet: Any, flow: Any, texts: Texts, outbox: Outbox) -> bool:
    if packet.protocol != TCP or len(payload) <= _COMMAND_SIZE:
        return False
    word = be32(payload, 0) | _LOWER_CASE
    if word in (_PORT, _PASSIVE, _EXTENDED_PORT, _EXTENDED_PASSIVE):
        end, following = line_at(payload[:_MAX_OFFER], 0)
        offer = (
            _six_numbers(payload[:end]) if word in (_PORT, _PASSIVE) else _port_between_bars(payload[:end])
        )
        if offer and following >= 0:
            flow.ftp_address, flow.ftp_port = offer >> 16, offer & 0xFFFF
            flow.ftp_offered_at, flow.ftp_passive = packet_time(packet), word in (_PASSIVE, _EXTENDED_PASSIVE)
            _announce_channel(append_byte(texts, 0, _HYPHEN), True, packet, flow, outbox)
    elif flow.ftp_port and word in _TRANSFERS and u8(payload, _COMMAND_SIZE) <= _SPACE:
        end, following = line_at(payload, 0)
        if following < 0 or end > _COMMAND_SIZE + 1 + _MAX_FILE:  # part of a name is another file's
            end = _COMMAND_SIZE
        _announce_channel(append_text(texts, 0, payload[:end]), not flow.ftp_passive, packet, flow, outbox)
        flow.ftp_port = 0
    return False  # the control connection's opening is read as well


def _columns(commands: pa.Array, arguments: pa.Array) -> Arrays:
    names_file = matches(commands, f"(?i)^({'|'.join(_FILE_COMMANDS)})$") & matches(arguments, ".")
    return {
        APP_PROTOCOL.name: pc.if_else(commands.is_valid(), _NAME, None),
        "ftp_command": pc.if_else(matches(commands, "^[A-Za-z]{4}$"), pc.utf8_upper(commands), None),
        "ftp_file": pc.if_else(names_file, arguments, None),
    }


def _link(flows: pa.Table, announcements: Announcements) -> Arrays:
    if CHANNEL not in announcements:
        return {}
    rows = np.flatnonzero(np.asarray(flows["protocol"].fill_null(0)) == TCP)
    starts, found = connection_starts(flows)[rows], []
    ends = {side: address_halves(flows, side)[:, rows] for side in ("src", "dst")}
    for caller, listener in (("src", "dst"), ("dst", "src")):  # without a handshake, the client is a guess
        port = np.asarray(flows[f"{listener}_port"].fill_null(0))[rows]
        found.append(announcements.find(CHANNEL, channel_key(*ends[caller], *ends[listener], port), starts))
    lines = first_known(*found)
    if lines.null_count == len(lines):
        return {}
    distinct = lines.dictionary_encode()
    commands = pc.utf8_slice_codeunits(distinct.dictionary, 0, _COMMAND_SIZE)
    arguments = pc.utf8_slice_codeunits(distinct.dictionary, _COMMAND_SIZE + 1)
    places = np.full(len(flows), -1)
    places[rows] = distinct.indices.fill_null(-1).to_numpy()
    return {name: at_rows(values, places) for name, values in _columns(commands, arguments).items()}


def _from_eve(event: Arrays) -> Arrays:
    return _columns(event["ftp_command"].fill_null("-"), event["ftp_file"])


def _next_transfers(row: Arrays) -> pa.Array:
    """For each row, the line of its connection's next command, if that is a transfer."""
    ends = (*addresses.halves(row["src_ip"]).T, *addresses.halves(row["dst_ip"]).T)
    connection = combine(*ends, np.asarray(row["src_port"].fill_null(0)))
    order, following = np.lexsort((logged_times(row), connection)), np.full(len(connection), -1)
    following[order[:-1]] = np.where(np.diff(connection[order]) == 0, order[1:], -1)
    transfers = matches(row["command"], f"(?i)^({'|'.join(_FILE_COMMANDS + _LIST_COMMANDS)})$")
    # Zeek makes a URL of a file's name, in which "/./" stands for the folder that the login began in.
    files = as_from_packets(pc.replace_substring_regex(row["argument"], r"^ftp://[^/]*(/\./)?", ""), _FILE)
    lines = pc.binary_join_element_wise(row["command"], files.fill_null(""), " ")
    return pc.if_else(transfers, lines, None).take(pa.array(following, mask=following < 0))


def _zeek_channels(row: Arrays) -> Iterator[Announced]:
    passive, since = matches(row["passive"], "^[Tt]"), logged_times(row)
    caller = addresses.halves(pc.if_else(passive, row["src_ip"], row["dst_ip"])).T
    port = np.asarray(row["port"].fill_null(0)).astype(np.int64)
    lines = pc.if_else(port > 0, _next_transfers(row).fill_null("-"), None)
    for listener in (pc.if_else(passive, row["dst_ip"], row["src_ip"]), addresses.from_text(row["listener"])):
        keys = channel_key(*caller, *addresses.halves(listener).T, port)
        yield Announced(CHANNEL, keys, since, since + _CHANNEL_LIFE, lines)


FTP_DATA = Protocol(
    "ftp_data",
    (
        Column("ftp_command", pa.string(), limit=_COMMAND_SIZE, since=2),
        _FILE,
    ),
    packets=PacketParser(_parse, state=_STATE, announced_bytes=_COMMAND_SIZE + 1 + _MAX_FILE),
    names_flows=False,
    link=_link,
    services=(Service(_NAME, _NAME),),
    logs=(
        SideLog(
            "zeek",
            "ftp",
            {
                "command": "command",
                "argument": "arg",
                "passive": "data_channel.passive",
                "listener": "data_channel.resp_h",
                "port": "data_channel.resp_p",
            },
            None,
            numbers=("port",),
            announce=_zeek_channels,
        ),
        SideLog(
            "eve", "ftp_data", {"ftp_command": "ftp_data.command", "ftp_file": "ftp_data.filename"}, _from_eve
        ),
    ),
)
