"""Numbers, protocols and TCP flags, however they are spelled.

A parser returns float64 values, NaN where there is none, and a mask of the cells it could not read.
"""

import re
import socket
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.protocols.ip import ACK, FIN, ICMP, ICMPV6, PSH, RST, SYN, UDP, URG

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
_GROUPED = re.compile(
    r"(?P<whole>-?\d{1,3}(?P<mark>[,. '\u2019])(?:\d{2,3}(?P=mark))*\d{3})"
    r"(?:(?!(?P=mark))[.,](?P<fraction>\d+))?"
)
_DECIMAL = re.compile(
    r"-?(?:\d+([.,])(?:\d\d?|\d{4,})|(?:0|\d{4,})([.,])\d+|\d+,\d{3}(\.)\d+|\d+\.\d{3}(,)\d+)"
)


def is_text(cells: pa.Array) -> bool:
    return bool(pa.types.is_string(cells.type))


def without_blanks(cells: pa.Array) -> pa.Array:
    """Trimmed text, with null for each way of writing that there is no value."""
    trimmed = pc.utf8_trim_whitespace(cells.cast(pa.string()))
    return pc.if_else(pc.is_in(pc.ascii_lower(trimmed), pa.array(BLANKS)), None, trimmed)


def mask(condition: pa.Array) -> np.ndarray:
    known = condition.fill_null(False) if condition.null_count else condition
    return np.asarray(known.to_numpy(zero_copy_only=False))


def floats(cells: pa.Array) -> np.ndarray:
    return np.require(cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False), requirements="W")


def to_array(numbers: np.ndarray, kind: pa.DataType) -> pa.Array:
    missing = np.isnan(numbers)
    if missing.all():
        return pa.nulls(len(numbers), kind)
    if not pa.types.is_floating(kind):
        numbers = (np.where(missing, 0, numbers) if missing.any() else numbers).astype(np.int64)
    return pa.array(numbers, mask=missing if missing.any() else None).cast(kind, safe=False)


def by_value(cells: pa.Array, parse: Callable[[str], float | None]) -> Parsed:
    """Parse each distinct value once. `parse` gives None for one that it cannot read."""
    encoded = cells.dictionary_encode(null_encoding="encode")
    distinct = without_blanks(encoded.dictionary).to_pylist()
    parsed = [np.nan if text is None else parse(unicodedata.normalize("NFKC", text)) for text in distinct]
    places = encoded.indices.to_numpy()
    return np.array(parsed, np.float64)[places], np.array([value is None for value in parsed], bool)[places]


def numbers(cells: pa.Array, whole: bool = False, decimal: str | None = None) -> Parsed:
    """`whole` says that a fraction is impossible, and `decimal` is the file's decimal mark, if known."""
    if not is_text(cells) and not pa.types.is_temporal(cells.type):
        return floats(cells), np.zeros(len(cells), bool)
    cells = cells.cast(pa.string())
    if whole or decimal != ",":
        with suppress(pa.ArrowInvalid):
            # One look at the first cell is far cheaper than a cast that fails on every cell.
            return _plain(cells[:1], whole) and _plain(cells, whole)
    cells = without_blanks(cells)
    if whole and not pc.all(pc.match_substring_regex(cells, r"^\d+[.,]000$")).as_py():
        cells = _ungrouped(cells, "[,.]")
    elif decimal:
        cells = _ungrouped(cells, "[,]" if decimal == "." else "[.]")
    if decimal == ",":
        cells = pc.if_else(pc.match_substring(cells, "."), cells, pc.replace_substring(cells, ",", "."))
    plain = pc.match_substring_regex(cells, _PLAIN_NUMBER)
    values, unreadable = floats(pc.if_else(plain, cells, None)), np.zeros(len(cells), bool)
    others = mask(pc.invert(plain))
    if others.any():
        values[others], unreadable[others] = by_value(cells.filter(others), _number)
    return values, unreadable


def decimal_mark(cells: Sequence[str]) -> str | None:
    """The mark that these cells use in ways that a thousands separator cannot be used."""
    uses = Counter(
        found[found.lastindex or 0] for cell in cells if (found := _DECIMAL.fullmatch(cell.strip()))
    )
    return uses.most_common(1)[0][0] if uses else None


def _plain(cells: pa.Array, whole: bool) -> Parsed:
    return floats(cells.cast(pa.int64()) if whole else cells), np.zeros(len(cells), bool)


def _ungrouped(cells: pa.Array, mark: str) -> pa.Array:
    grouped = pc.match_substring_regex(cells, rf"^-?[1-9]\d{{0,2}}({mark}\d{{2,3}})*{mark}\d{{3}}$")
    if not pc.any(grouped).as_py():
        return cells
    return pc.if_else(grouped, pc.replace_substring_regex(cells, mark, ""), cells)


def _number(text: str) -> float | None:
    text = text.replace("\N{MINUS SIGN}", "-")
    if re.fullmatch(r"0[xX][0-9a-fA-F]{1,15}", text):
        return int(text, 16)
    if clock := re.fullmatch(r"(\d{1,9}):(\d\d):(\d\d(?:\.\d+)?)", text):
        return int(clock[1]) * 3600 + int(clock[2]) * 60 + float(clock[3])
    if text.count(",") + text.count(".") > 1 or re.search(r"[^-\w.,+]", text):
        grouped = _GROUPED.fullmatch(text)
        text = f"{re.sub(r'[^-0-9]', '', grouped['whole'])}.{grouped['fraction'] or 0}" if grouped else text
    text = text.replace(",", ".")
    return float(text) if re.fullmatch(_PLAIN_NUMBER, text, re.ASCII) else None


def protocol(text: str) -> float | None:
    if number := re.fullmatch(r"(\d{1,9})(?:[.,]0*)?|(\d{1,3}) ?\(.*\)|.*\((\d{1,3})\)", text, re.ASCII):
        return int(number[number.lastindex or 0])
    return _PROTOCOLS.get(re.sub(r"[\W_]", "", text.lower()))


def flags(text: str) -> float | None:
    """A number, letters as in ...AP.SF, or words as in SYN|ACK."""
    number = _number(text)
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
