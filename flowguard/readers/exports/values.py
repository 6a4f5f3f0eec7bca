"""Numbers, protocols and TCP flags, however they are spelled.

A parser returns float64 values, NaN where there is none, and a mask of the cells it could not read.
"""

import re
import socket
from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.flows import ACK, FIN, ICMP, ICMPV6, PSH, RST, SYN, UDP, URG

Parsed = tuple[np.ndarray, np.ndarray]

BLANKS = ["", "-", "--", "(empty)", "null", "none", "na", "n/a", "#n/a", "nan", "<na>", "nat", "\\n", "?"]
NOT_IP = -1  # as a protocol

_IANA_PROTOCOLS = """
    hopopt icmp igmp ggp ipv4 st tcp cbt egp igp bbn-rcc nvp pup argus emcon xnet chaos udp mux
    dcn hmp prm xns-idp trunk-1 trunk-2 leaf-1 leaf-2 rdp irtp iso-tp4 netblt mfe-nsp merit-inp dccp 3pc idpr
    xtp ddp idpr-cmtp tp++ il ipv6 sdrp ipv6-route ipv6-frag idrp rsvp gre dsr bna esp ah i-nlsp swipe narp
    mobile tlsp skip ipv6-icmp ipv6-nonxt ipv6-opts any-host cftp any-net sat-expak kryptolan rvd ippc any-fs
    sat-mon visa ipcv cpnx cphb wsn pvp br-sat-mon sun-nd wb-mon wb-expak iso-ip vmtp secure-vmtp vines ttp
    nsfnet-igp dgp tcf eigrp ospf sprite-rpc larp mtp ax.25 ipip micp scc-sp etherip encap any-enc gmtp ifmp
    pnni pim aris scps qnx a/n ipcomp snp compaq-peer ipx-in-ip vrrp pgm any-0hop l2tp ddx iatp stp srp uti
    smp sm ptp isis fire crtp crudp sscopmce iplt sps pipe sctp fc rsvp-e2e-ignore mobility-header udplite
    mpls-in-ip manet hip shim6 wesp rohc"""
_PROTOCOLS = (
    {re.sub(r"\W", "", name): number for number, name in enumerate(_IANA_PROTOCOLS.split())}
    | {"icmp6": ICMPV6, "icmpv6": ICMPV6, "icmpv4": ICMP, "ip": 0, "ospfigp": 89, "frag6": 44, "route6": 43}
    | dict.fromkeys(["rtp", "rtcp", "udt"], UDP)  # Argus names these in place of UDP
    | dict.fromkeys(["arp", "rarp", "man", "llc", "lldp", "ipxspx", "loop", "decnet"], NOT_IP)
)
FLAG_BITS = {"fin": FIN, "syn": SYN, "rst": RST, "psh": PSH, "ack": ACK, "urg": URG}
_FLAG_LETTERS = {name[0]: bit for name, bit in FLAG_BITS.items()} | {"e": 64, "c": 128}

_PLAIN_NUMBER = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
_GROUPED = r"^[+-]?[1-9]\d{0,2}([,.'’ \x{a0}\x{202f}]\d{2,3})*[,.'’ \x{a0}\x{202f}]\d{3}$"  # noqa: RUF001


def is_text(cells: pa.Array) -> bool:
    return bool(pa.types.is_string(cells.type))


def without_blanks(cells: pa.Array) -> pa.Array:
    """Trimmed text, with null for each way of writing that there is no value."""
    trimmed = pc.utf8_trim_whitespace(cells.cast(pa.string()))
    return pc.if_else(pc.is_in(pc.ascii_lower(trimmed), pa.array(BLANKS)), None, trimmed)


def mask(condition: pa.Array) -> np.ndarray:
    return np.asarray(condition.fill_null(False).to_numpy(zero_copy_only=False))


def floats(cells: pa.Array) -> np.ndarray:
    return np.require(cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False), requirements="W")


def by_value(cells: pa.Array, parse: Callable[[str], float | None]) -> Parsed:
    """Parse each distinct value once. `parse` gives None for one that it cannot read."""
    encoded = cells.dictionary_encode(null_encoding="encode")
    parsed = [
        np.nan if text is None else parse(text) for text in without_blanks(encoded.dictionary).to_pylist()
    ]
    places = encoded.indices.to_numpy()
    return np.array(parsed, np.float64)[places], np.array([value is None for value in parsed], bool)[places]


def numbers(cells: pa.Array, whole: bool = False) -> Parsed:
    """`whole` says that a fraction is impossible, so that the 1.234 of some countries is 1234."""
    if not is_text(cells) and not pa.types.is_temporal(cells.type):
        return floats(cells), np.zeros(len(cells), bool)
    cells = cells.cast(pa.string())
    with suppress(pa.ArrowInvalid):
        # One look at the first cell is far cheaper than a cast that fails on every cell.
        return _plain(cells[:1], whole) and _plain(cells, whole)
    cells = without_blanks(cells)
    if whole:
        grouped = pc.match_substring_regex(cells, _GROUPED)
        three_decimals = pc.all(pc.match_substring_regex(cells, r"^\d+[.,]000$")).as_py()
        if pc.any(grouped).as_py() and not three_decimals:
            cells = pc.if_else(grouped, pc.replace_substring_regex(cells, r"[^\d-]", ""), cells)
    plain = pc.match_substring_regex(cells, _PLAIN_NUMBER)
    values, unreadable = floats(pc.if_else(plain, cells, None)), np.zeros(len(cells), bool)
    others = mask(pc.invert(plain))
    if others.any():
        has_points = bool(pc.any(pc.match_substring_regex(cells, r"\.\d*$")).as_py())
        values[others], unreadable[others] = by_value(
            cells.filter(others), lambda text: _number(text, has_points)
        )
    return values, unreadable


def _plain(cells: pa.Array, whole: bool) -> Parsed:
    return floats(cells.cast(pa.int64()) if whole else cells), np.zeros(len(cells), bool)


def _number(text: str, points_are_decimal: bool) -> float | None:
    text = re.sub(r"[\s'’]", "", text).replace("\N{MINUS SIGN}", "-")  # noqa: RUF001
    if re.fullmatch(r"0[xX][0-9a-fA-F]{1,15}", text):
        return int(text, 16)
    if clock := re.fullmatch(r"(\d{1,9}):(\d\d):(\d\d(?:\.\d+)?)", text):
        return int(clock[1]) * 3600 + int(clock[2]) * 60 + float(clock[3])
    if "," in text:
        decimal_comma = text.count(",") == 1 and text.rfind(",") > text.rfind(".")
        if decimal_comma and not (points_are_decimal and re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text)):
            text = text.replace(".", "").replace(",", ".")
        elif re.fullmatch(r"-?\d{1,3}(,\d{2,3})*,\d{3}(\.\d*)?", text):
            text = text.replace(",", "")
    return float(text) if re.fullmatch(_PLAIN_NUMBER, text, re.ASCII) else None


def protocol(text: str) -> float | None:
    if number := re.fullmatch(r"(\d{1,9})(?:[.,]0*)?|(\d{1,3}) ?\(.*\)|.*\((\d{1,3})\)", text, re.ASCII):
        return int(number[number.lastindex or 0])
    return _PROTOCOLS.get(re.sub(r"[\W_]", "", text.lower()))


def flags(text: str) -> float | None:
    """A number, letters as in ...AP.SF, or words as in SYN|ACK."""
    number = _number(text, points_are_decimal=False)
    if number is not None:
        return number % 256 if 0 <= number < 1 << 16 else None
    letters = re.sub(
        r"[\W_]", "", re.sub(r"(fin|syn|rst|psh|push|ack|urg|ece|cwr)", lambda word: word[0][0], text.lower())
    )
    if not set(letters) <= _FLAG_LETTERS.keys():
        return None
    return sum(_FLAG_LETTERS[letter] for letter in set(letters))


def port(text: str) -> float | None:
    """A service's name in place of its port, as some tools print by default."""
    try:
        return socket.getservbyname(text.lower())  # from the local list of services; no look-up is sent
    except (OSError, ValueError):
        return None
