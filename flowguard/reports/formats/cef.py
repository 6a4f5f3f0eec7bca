"""ArcSight's Common Event Format."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from flowguard.reports.details import placed, unplaced
from flowguard.reports.events import Events, milliseconds, siem_format
from flowguard.reports.lines import Piece, Values, as_text, escaped, optional
from flowguard.reports.text import printable
from flowguard.version import __version__

MESSAGE_LENGTH, STRING_LENGTH = 1023, 4000  # the longest values of most keys, and of `cs1` to `cs6`


def line(events: Events) -> list[Piece]:
    extension = {
        "start": as_text(milliseconds(events["start"])),
        "end": as_text(milliseconds(events.end)),
        **_address(events["src_ip"], "src", "c6a2Label=Source IPv6 Address c6a2"),
        "spt": as_text(events.port("src")),
        **_address(events["dst_ip"], "dst", "c6a3Label=Destination IPv6 Address c6a3"),
        "dpt": as_text(events.port("dst")),
        "proto": events.transport(str.upper),
        # "In" runs from the source to the destination.
        "in": as_text(events["src_bytes"]),
        "out": as_text(events["dst_bytes"]),
        "cnt": as_text(events.incident_field("flows")),
        "externalId": events["event_id"],
        "cfp1Label=score cfp1": as_text(events["score"]),
        # A Community ID's only "=" is its last character.
        "cs1Label=communityId cs1": pc.binary_replace_slice(events["community_id"], 29, 29, "\\"),
        "cs2Label=incident cs2": events["incident"],
        "cs3Label=technique cs3": events.technique,
        "cs4Label=filter cs4": _text(events.per_incident(lambda record: _whole(record["filter"]))),
        "app": _text(events.application),
        "dhost": _text(events["hostname"]),
        "fname": _text(events["input"]),
        "msg": _text(events.per_incident(lambda record: record["summary"][:MESSAGE_LENGTH])),
        "reason": _text(events.per_incident(lambda record: "; ".join(record["reasons"])[:MESSAGE_LENGTH])),
        **{key: _detail(values) for key, values in placed(events, "cef").items()},
        **{_own_key(name): _detail(values) for name, values in unplaced(events, "cef").items()},
    }
    return [
        f"CEF:0|flowguard|flowguard|{__version__}|",
        _text(events["verdict"], "|"),
        "|",
        _text(events.title, "|"),
        events.by_severity(*(f"|{severity}|rt=" for severity in (0, 3, 5, 8, 10))),
        as_text(milliseconds(events.start)),
        *(piece for key, values in extension.items() for piece in optional([f" {key}=", values])),
    ]


def _text(texts: Values, separator: str = "=") -> Values:
    special = rf"[\\{separator}]"
    return escaped(texts, f"[^ -~]|{special}", lambda text: re.sub(special, r"\\\g<0>", printable(text)))


def _detail(values: Values) -> Values:
    return _text(pc.utf8_slice_codeunits(as_text(values), 0, MESSAGE_LENGTH))


def _own_key(name: str) -> str:
    """A vendor's key holds only letters and digits: `flowguardSmbShare`."""
    return "flowguard" + name.title().replace("_", "")


def _address(addresses: pa.ChunkedArray, ipv4_key: str, ipv6_key: str) -> dict[str, pa.ChunkedArray]:
    ipv6 = pc.match_substring(addresses, ":")
    return {ipv4_key: pc.if_else(ipv6, None, addresses), ipv6_key: pc.if_else(ipv6, addresses, None)}


def _whole(text: str | None) -> str | None:
    """Half a filter would select the wrong packets, so one that is too long is left out."""
    return text if text and len(text) <= STRING_LENGTH else None


FORMAT = siem_format(line)
