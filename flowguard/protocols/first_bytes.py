"""Naming, by their first bytes alone, common protocols that have no module of their own."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from flowguard.protocols.declaration import APP_PROTOCOL, Column, OpeningParser, Protocol
from flowguard.protocols.ip import TCP, UDP
from flowguard.protocols.logs import Arrays, Service
from flowguard.protocols.opening import Opening, opening_kernel, turn_bytes
from flowguard.protocols.texts import Texts
from flowguard.runtime.compiling import checked_part
from flowguard.runtime.words import u8

_MAX_MARK = 20


class _Mark(NamedTuple):
    protocol: str
    transport: int
    digits: str  # in hexadecimal. A dot stands for any digit.
    size: int  # of the whole turn, or 0 for any


def _marks(protocol: str, transport: int, *starts: str | bytes, size: int = 0) -> list[_Mark]:
    digits = (start.hex() if isinstance(start, bytes) else start.replace(" ", "") for start in starts)
    return [_Mark(protocol, transport, one, size) for one in digits]


_SIP = (b"INVITE sip:", b"REGISTER sip:", b"OPTIONS sip:", b"NOTIFY sip:", b"SUBSCRIBE sip:", b"SIP/2.0 ")
_STUN = "0... .... 2112a442"  # the magic cookie
_IKE_START = "................ 0000000000000000"  # the responder has not yet chosen its number
_NTP_MODES = ("0b", "13", "19", "1b", "1c", "23", "24", "d9", "db", "dc", "e3", "e4")

_MARKS = (
    *_marks("amqp", TCP, b"AMQP\0"),
    *_marks("bittorrent", TCP, b"\x13BitTorrent prot"),
    *_marks("bittorrent", UDP, b"d1:ad2:", b"d1:rd2:", b"d2:ip6:", "0000041727101980"),  # DHT; a tracker
    *_marks("bittorrent", UDP, "4100 .... ........ 00000000", size=20),  # uTP's SYN
    *_marks("dtls", UDP, "1. fefd 000.", "1. feff 000."),
    *_marks("ike", UDP, f"{_IKE_START} 2120 22", f"{_IKE_START} 0110 0."),
    *_marks("imap", TCP, b"* OK "),
    *_marks("irc", TCP, b"NICK ", b"CAP LS", b"NOTICE AUTH "),
    *_marks("ldap", TCP, "30.. 0201.. 60", "30.. 0201.. 63", "3084 0000.... 02"),
    *_marks("ldap", UDP, "3084 0000.... 02"),
    *_marks("modbus", TCP, ".... 0000 0006 .. 0.", size=12),
    *_marks("mqtt", TCP, "10.. 0004 4d515454", "10.... 0004 4d515454", "10.. 0006 4d5149736470"),
    *_marks("mysql", TCP, "..0000 00 0a 3. 2e", "..0000 00 0a 313. 2e"),  # a greeting, with its version
    *(mark for mode in _NTP_MODES for mark in _marks("ntp", UDP, f"{mode} 0..... 00...... 00", size=48)),
    *_marks("openvpn", UDP, "38 ................ 00 00000000", size=14),
    *_marks("pop3", TCP, b"+OK "),
    *_marks("postgresql", TCP, "00000008 04d216", "0000.... 00030000 75736572"),
    *_marks("quic", UDP, "c. 00000001", "d. 00000001", "e. 00000001", "d. 6b3343cf", "c. ff0000", "c. 5130"),
    *_marks("rdp", TCP, "0300.... ..e0 0000 .... 00 436f6f6b", "0300 0013 0ee0 0000 .... 00 01"),
    *_marks("rdp", TCP, "0300 0013 0ed0 0000 .... 00 0. .. 0800"),
    *_marks("redis", TCP, "2a3. 0d0a 243."),
    *_marks("rtsp", TCP, b"RTSP/1.0 ", b"OPTIONS rtsp:", b"DESCRIBE rtsp:"),
    *_marks("sip", TCP, *_SIP),
    *_marks("sip", UDP, *_SIP),
    *_marks("snmp", UDP, "30.. 02010. 04", "3081.. 02010. 04", "3082.... 02010. 04", "30.. 020103 30"),
    *_marks("socks", TCP, "0501 0.", size=3),
    *_marks("socks", TCP, "0502 0.0.", size=4),
    *_marks("socks", TCP, "0401 .... ........ 00", size=9),
    *_marks("ssdp", UDP, b"M-SEARCH * ", b"NOTIFY * ", b"HTTP/1.1 200 "),
    *_marks("stun", TCP, _STUN),
    *_marks("stun", UDP, _STUN),
    *_marks("tds", TCP, "1201 00.. 0000 0.00"),
    *_marks("telnet", TCP, "fffb.. fff.", "fffd.. fff.", "fffe.. fff."),
    *_marks("telnet", TCP, "fffb..", "fffd..", size=3),
    *_marks("vnc", TCP, b"RFB 00"),
    *_marks("wireguard", UDP, "01000000", size=148),
    *_marks("wireguard", UDP, "02000000", size=92),
    *_marks("xmpp", TCP, b"<stream:stream "),
)


def _table(marks: tuple[_Mark, ...]) -> tuple[np.ndarray, np.ndarray]:
    """For each mark, the values of its bytes and which of their bits count."""
    padded = [mark.digits.ljust(2 * _MAX_MARK, ".") for mark in marks]
    values = [list(bytes.fromhex(digits.replace(".", "0"))) for digits in padded]
    masks = [list(bytes.fromhex("".join("0" if one == "." else "f" for one in digits))) for digits in padded]
    return np.array(values, np.uint8), np.array(masks, np.uint8)


_VALUES, _MASKS = _table(_MARKS)
_NEEDS = np.array([(mark.transport, len(mark.digits) // 2, mark.size) for mark in _MARKS], np.int32)
_NAMES = pa.array([mark.protocol for mark in _MARKS])

# The marks that can begin with each byte, so that a flow is compared with only a few.
_FIRST_BYTES, _CANDIDATES = np.nonzero(np.arange(256)[:, None] & _MASKS[:, 0] == _VALUES[:, 0])
_CANDIDATES, _STARTS = _CANDIDATES.copy(), np.searchsorted(_FIRST_BYTES, np.arange(257))


@checked_part
def _mark_of(data: np.ndarray, size: int, transport: int) -> int:
    """The place in `_MARKS` of the first that fits, or -1."""
    if not len(data):
        return -1
    for place in range(_STARTS[u8(data, 0)], _STARTS[u8(data, 0) + 1]):
        row, at = _CANDIDATES[place], 1
        length = _NEEDS[row, 1]
        if _NEEDS[row, 0] == transport and length <= len(data) and _NEEDS[row, 2] in (0, size):
            while at < length and u8(data, at) & _MASKS[row, at] == _VALUES[row, at]:
                at += 1
            if at == length:
                return row
    return -1


def _read(opening: Opening, found: Any, texts: Texts) -> bool:
    for number in range(min(len(opening.turns), 2)):
        size = opening.turns[number].size
        found.mark = _mark_of(turn_bytes(opening, number), size, opening.connection.protocol)
        if found.mark >= 0:
            return True
    return False


def _derive(found: Arrays) -> Arrays:
    return {APP_PROTOCOL.name: _NAMES.take(found["mark"])}


_LOGGED_AS = {
    "bittorrent": "bittorrent-dht bittorrenttracker",
    "ike": "ikev2 ipsec",
    "ldap": "ldap_tcp ldap_udp",
    "postgresql": "pgsql",
    "quic": "gquic",
    "rdp": "rdpeudp",
    "vnc": "rfb",
}

FIRST_BYTES = Protocol(
    "first_bytes",
    (APP_PROTOCOL,),
    openings=OpeningParser(opening_kernel(_read), (Column("mark", pa.uint16()),), _derive),
    names_flows=False,  # it gives many names, not its own
    services=tuple(
        Service(name, f"{name} {_LOGGED_AS.get(name, '')}")
        for name in dict.fromkeys(mark.protocol for mark in _MARKS)
    ),
)
